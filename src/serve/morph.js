// Changes a part of the page until it is like a newer copy, and touches only what differs.
//
// The browser keeps focus, selection, folds and each box's scroll position with the nodes, so all those stay.

/**
 * Makes `shown` like `fetched`, which is a node of the same kind. Nodes may be moved out of `fetched`.
 * @param {Node} shown
 * @param {Node} fetched
 * @returns {void}
 */
export function morph(shown, fetched) {
  if (shown.isEqualNode(fetched)) return;
  if (shown instanceof CharacterData && fetched instanceof CharacterData) {
    morphText(shown, fetched.data);
  } else if (shown instanceof Element && fetched instanceof Element) {
    morphAttributes(shown, fetched);
    morphChildren(shown, fetched);
  }
}

/**
 * Text that has only grown, as a log does, is added to. Other text waits while the reader has it selected.
 * @param {CharacterData} shown
 * @param {string} text
 * @returns {void}
 */
function morphText(shown, text) {
  const selection = getSelection();
  if (text.startsWith(shown.data)) shown.appendData(text.slice(shown.length));
  else if (selection?.isCollapsed !== false || !selection.containsNode(shown, true)) shown.data = text;
}

/**
 * Whether a fold is open is for the reader to say.
 * @param {Element} shown
 * @param {Element} fetched
 * @returns {void}
 */
function morphAttributes(shown, fetched) {
  for (const name of new Set([...shown.getAttributeNames(), ...fetched.getAttributeNames()])) {
    const value = fetched.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

/**
 * Children with ids are matched by those, and the others by their order.
 * @param {Element} shown
 * @param {Element} fetched
 * @returns {void}
 */
function morphChildren(shown, fetched) {
  const wanted = new Set(Array.from(fetched.childNodes, idOf));
  for (const child of Array.from(shown.children)) {
    if (child.id && !wanted.has(child.id)) child.remove();
  }
  const byId = new Map(Array.from(shown.children, (child) => [child.id, child]));
  /** @type {ChildNode | null} */
  let next = shown.firstChild;
  for (const child of Array.from(fetched.childNodes)) {
    const id = idOf(child);
    /** @type {ChildNode | null | undefined} */
    const match = id ? byId.get(id) : nextOfKind(next, child.nodeName);
    byId.delete(id);
    if (match?.nodeName !== child.nodeName) {
      shown.insertBefore(child, next);
      continue;
    }
    while (next && next !== match && !idOf(next)) next = removeAndGoOn(next);
    // Moving a node loses its focus, so that is done only where the order has changed.
    if (next === match) next = match.nextSibling;
    else shown.insertBefore(match, next);
    morph(match, child);
  }
  while (next) next = removeAndGoOn(next);
}

/**
 * `node` if it has no id. For an element, white space before it is passed over.
 * @param {ChildNode | null} node
 * @param {string} kind
 * @returns {ChildNode | null}
 */
function nextOfKind(node, kind) {
  while (kind !== "#text" && node instanceof Text && !node.data.trim()) node = node.nextSibling;
  return node && !idOf(node) ? node : null;
}

/**
 * @param {ChildNode} node
 * @returns {ChildNode | null} the node after it
 */
function removeAndGoOn(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/**
 * @param {Node} node
 * @returns {string} its id, which is empty if it has none
 */
function idOf(node) {
  return node instanceof Element ? node.id : "";
}
