// Decides what a request for documentation gets, from the table that labctl has made of the site.
//
// labctl follows the same steps to check links and to tell which page was read, in src/guidance/site/mod.rs.
"use strict";

const querystring = require("node:querystring");

/** @typedef {{file: string, content_type: string, markdown: string | null}} FileRoute */
/** @typedef {FileRoute | {to: string}} Route */

/**
 * One line of the site's _redirects. `from` has the parts of its path.
 * @typedef {{from: string[], to: string, status: number, is_forced: boolean}} Rule
 */

/**
 * @typedef {object} Site
 * @property {Record<string, Route>} routes By path, without percent-encoding.
 * @property {Record<string, Route>} listings The same for folders with no index page. A rule comes before these.
 * @property {Rule[]} rules
 * @property {Route | null} not_found The site's own page for a 404.
 * @property {{key: string, cert: string} | null} tls
 */

/** @param {string} path */
const encodePath = (path) => path.split("/").map(encodeURIComponent).join("/");

/**
 * The path of an address, without percent-encoding.
 * @param {string} address
 */
function pathOf(address) {
  const { pathname } = new URL(address.replace(/^\/+/, "/"), "http://docs");
  return querystring.unescape(pathname).replace(/\/+/g, "/");
}

/**
 * The rule's target with its placeholders filled in, or null if the rule does not match.
 * @param {Rule} rule
 * @param {string} path
 */
function targetOf({ from, to }, path) {
  const given = path.split("/").filter(Boolean);
  /** @type {Map<string, string>} */
  const values = new Map();
  let hasSplat = false;
  for (const [index, part] of from.entries()) {
    const found = given[index];
    if (part.endsWith("*")) {
      const rest = given.slice(index).join("/");
      if (!rest.startsWith(part.slice(0, -1))) return null;
      values.set("splat", rest.slice(part.length - 1) + (path.endsWith("/") && rest ? "/" : ""));
      hasSplat = true;
      break;
    }
    if (found === undefined || (!part.startsWith(":") && part !== found)) return null;
    if (part.startsWith(":")) values.set(part.slice(1), found);
  }
  if (!hasSplat && given.length !== from.length) return null;
  return to.replace(/:([A-Za-z_]\w*)/g, (whole, name) => (values.has(name) ? encodePath(values.get(name) ?? "") : whole));
}

/**
 * The file that a route leads to in the end.
 * @param {Site} site
 * @param {Route | null | undefined} route
 * @returns {FileRoute | undefined}
 */
function fileOf(site, route) {
  if (!route) return undefined;
  return "to" in route ? fileOf(site, site.routes[route.to] ?? site.listings[route.to]) : route;
}

/**
 * @param {Site} site
 * @param {string} path
 * @returns {{status: number, route?: FileRoute, location?: string}}
 */
function answer(site, path) {
  const missing = { status: 404, route: fileOf(site, site.not_found) };
  for (const rule of site.rules) {
    const to = rule.is_forced || !site.routes[path] ? targetOf(rule, path) : null;
    if (to === null) continue;
    if (rule.status >= 300 && rule.status < 400) return { status: rule.status, location: to.replace(/[^!-~]+/g, encodeURI) };
    const route = fileOf(site, site.routes[pathOf(to)] ?? site.listings[pathOf(to)]);
    return route ? { status: rule.status, route } : missing;
  }
  const route = site.routes[path] ?? site.listings[path];
  if (!route) return missing;
  return "to" in route ? { status: 301, location: encodePath(route.to) } : { status: 200, route };
}

/**
 * Whether a client's Accept header ranks Markdown at least as high as HTML.
 * @param {string} accept
 */
function prefersMarkdown(accept) {
  /** @param {RegExp} type */
  const rank = (type) => {
    const entry = accept.split(",").find((entry) => type.test(entry));
    return entry === undefined ? 0 : Number(entry.match(/;\s*q=([\d.]+)/)?.[1] ?? 1);
  };
  const markdown = rank(/text\/(x-)?markdown/i);
  return markdown > 0 && markdown >= rank(/text\/html/i);
}

module.exports = { answer, pathOf, prefersMarkdown };
