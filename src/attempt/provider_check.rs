//! Proves an agent's key, endpoint and model with one small request, for `labctl doctor --agent`.
//!
//! The request goes from a real gateway, so that it meets whatever an agent's own would meet.

use super::host_loopback;
use super::model_api::Api;
use super::provider_probe::{ProbeTarget, Prober, SentProbe};
use crate::diagnostic::Result;
use crate::model::{Cancel, MeteredRequest, Observer, Span, TranscriptFormat, WorkerId};
use crate::outcome::{ModelTraffic, ProbeAnswer, REACH_REMEDY, request_status};
use crate::runtime::{self, Diagnosis, LaunchOptions, Runtime, WhenFull, WorkerSpec};
use crate::stack::{ModelProvider, Stack, WorkerIdentity};

const CHECK: &str = "model";

/// The routes that are tried in turn for an agent that lists none, until the provider has one.
const USUAL_ROUTES: [&str; 6] = [
    "/v1/messages",
    "/chat/completions",
    "/v1/chat/completions",
    "/responses",
    "/v1/responses",
    "/v1beta/models/*:generateContent",
];

/// What is to be proved.
pub struct ProviderCheck<'a> {
    /// The stack whose gateway and fixed addresses are used. None of its services is started.
    pub stack: &'a Stack,
    pub provider: &'a ModelProvider,
    pub format: TranscriptFormat,
    pub model: Option<&'a str>,
}

impl ProviderCheck<'_> {
    /// Starts the worker `id`, sends the request from its gateway, and removes it.
    ///
    /// An `Err` says nothing of the provider.
    pub fn run(
        &self,
        runtime: &dyn Runtime,
        id: &WorkerId,
        observer: &dyn Observer,
        cancel: &Cancel,
    ) -> Result<Diagnosis> {
        let stack = self.stack.with_gateway_only(self.provider.clone());
        let project = stack.render(&WorkerIdentity { id: id.clone(), index: 1 })?;
        runtime.accepts(&project)?;
        let versions = runtime.probe()?.versions;
        let unpinned = WorkerSpec { project: &project, templates: &stack.templates, pins: &versions };
        let pins = runtime.prepare(&unpinned, observer, cancel)?;
        let options = LaunchOptions {
            slack: std::time::Duration::ZERO,
            ready_timeout: stack.ready_timeout,
            lifetime: Span::seconds(3600),
            when_full: WhenFull::Exceed,
            workers_per_machine: 1,
            on_created: &|| {},
            observer,
            cancel,
        };
        let start_and_ask = || {
            if let Some(hosts) = runtime.placement() {
                hosts.place(id, options.when_full)?;
            }
            runtime::start(runtime, id, &WorkerSpec { pins: &pins, ..unpinned }, &options)?;
            let worker = runtime.worker(id);
            self.ask(
                &Prober { worker: &*worker, stack: &stack, provider: self.provider, secrets: &project.secrets },
                cancel,
            )
        };
        let diagnosis = start_and_ask();
        runtime.down(id)?;
        diagnosis
    }

    fn ask(&self, prober: &Prober, cancel: &Cancel) -> Result<Diagnosis> {
        let mut first_refusal = None;
        for route in self.routes() {
            let route = route.replace('*', self.model.unwrap_or("labctl-probe"));
            let model = self.model.map(str::to_owned);
            let target = ProbeTarget { route, is_sound: model.is_some(), model, is_streamed: true };
            let probe = prober.send(&target, cancel)?;
            let diagnosis = self.diagnose(&target.route, &probe);
            if !matches!(probe.request.status, Some(404 | 405)) {
                return Ok(diagnosis);
            }
            first_refusal.get_or_insert(diagnosis);
        }
        let no_route = || {
            Diagnosis::ok(CHECK, "not tested")
                .into_warning("`provider.routes` has no route of an API that labctl knows")
        };
        Ok(first_refusal.unwrap_or_else(no_route))
    }

    /// The routes to try. For an agent that lists its own, that is the first which asks for an answer.
    fn routes(&self) -> Vec<&str> {
        match (&self.provider.routes, self.format) {
            (Some(routes), _) => {
                let paths = routes.iter().filter_map(|route| route.rsplit(' ').next());
                paths.filter(|path| Api::of_route(path).is_some()).take(1).collect()
            }
            (None, TranscriptFormat::Codex) => vec!["/responses"],
            (None, _) => USUAL_ROUTES.into(),
        }
    }

    fn diagnose(&self, route: &str, probe: &SentProbe) -> Diagnosis {
        let url = &self.provider.url;
        let key_variable = self.provider.find_key().map(|key| key.variable);
        let status = request_status::status_of(&probe.request);
        let answer = probe.answer();
        if matches!(answer.status, Some(200..300)) {
            return self.diagnose_answer(route, &probe.request, key_variable.as_deref());
        }
        if self.model.is_none() && matches!(status, 400 | 404 | 422) && !answer.is_out_of_credit {
            let detail = format!("{url} is in reach, and answered {status} to a model's name that labctl made up");
            return Diagnosis::ok(CHECK, detail).into_warning("give --model, to prove the key and the model too");
        }
        let mut connection_fault = probe.request.fault.clone();
        if host_loopback::explains(url, connection_fault.as_ref()) {
            connection_fault = host_loopback::confirmed(connection_fault);
        }
        // The words are those that an attempt would get whose agent met the same.
        let traffic = ModelTraffic {
            url: url.clone(),
            key_variable,
            failures: vec![status],
            connection_fault,
            probe: Some(ProbeAnswer { message: String::new(), ..answer.clone() }),
            ..ModelTraffic::default()
        };
        let problem =
            if answer.status.is_none() && traffic.connection_fault.is_none() { None } else { traffic.problem() };
        let problem = problem.unwrap_or_else(|| format!("{url} stalled before its answer was whole"));
        let (found, remedy) = problem.split_once("; ").unwrap_or(match answer.status {
            _ if answer.is_out_of_credit => (&problem, "add credit, or set another key"),
            None => (&problem, REACH_REMEDY),
            Some(_) => (&problem, "try again later"),
        });
        let detail = if answer.message.is_empty() { found.into() } else { format!("{found}: {}", answer.message) };
        Diagnosis::ok(CHECK, detail).into_problem(remedy)
    }

    /// For a request that the provider has accepted.
    fn diagnose_answer(&self, route: &str, request: &MeteredRequest, key_variable: Option<&str>) -> Diagnosis {
        let model = request.answered_by.as_deref().or(self.model).unwrap_or("the model").escape_debug();
        let key = key_variable.map_or("no key".into(), |variable| format!("the key in {variable}"));
        let url = self.provider.url.trim_end_matches('/');
        let diagnosis = Diagnosis::ok(CHECK, format!("{model} answered at {url}{route}, with {key}"));
        if request.tokens.is_none() && self.stack.has_metering_gateway() {
            return diagnosis
                .into_warning("its answer gave no usage; if this is a model's API, tokens and cost will be unknown");
        }
        diagnosis
    }
}
