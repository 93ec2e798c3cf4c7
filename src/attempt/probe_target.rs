//! Chooses what labctl's probe, its own small request to the provider, asks for.
//!
//! It should be like the agent's request that failed. But an agent may ask for a route or a model that does not exist,
//! and a probe that copied that would fail too and excuse it. So only what is known to be sound is copied.

use super::provider_probe::ProbeTarget;

/// How many different routes and models are remembered.
const MAX_ANSWERED: usize = 100;

/// What one of the agent's requests asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct Asked {
    pub route: String,
    pub model: Option<String>,
}

/// What the agent's requests so far have asked for.
#[derive(Default)]
pub struct AskedSoFar {
    /// That of the first request, which the agent's program sent before its model could steer it.
    first: Option<Asked>,
    /// Those that were answered, each once, in order.
    answered: Vec<Asked>,
    last_failed: Option<Asked>,
    was_last_failure_streamed: bool,
}

impl AskedSoFar {
    pub fn add_success(&mut self, asked: Asked) {
        if self.answered.len() < MAX_ANSWERED && !self.answered.contains(&asked) {
            self.answered.push(asked);
        }
    }

    pub fn add_failure(&mut self, asked: Asked, is_streamed: bool) {
        self.first.get_or_insert_with(|| asked.clone());
        self.last_failed = Some(asked);
        self.was_last_failure_streamed = is_streamed;
    }

    /// The path of the first request that was answered, or else of the first that was sent.
    pub fn route(&self) -> Option<&str> {
        self.answered.first().or(self.first.as_ref()).map(|asked| asked.route.as_str())
    }

    /// `named_model` is the one that the operator gave. `None` if nothing has been asked yet.
    pub fn probe_target(&self, named_model: Option<&str>) -> Option<ProbeTarget> {
        let is_streamed = self.was_last_failure_streamed;
        if let Some(failed) = &self.last_failed
            && failed.model.is_some()
            && self.answered.contains(failed)
        {
            let Asked { route, model } = failed.clone();
            return Some(ProbeTarget { route, model, is_model_certain: true, is_streamed });
        }
        let Asked { route, model } = self.answered.first().or(self.first.as_ref())?.clone();
        let is_in_route = route.contains("/models/");
        let is_model_certain = named_model.is_some() || is_in_route || (model.is_some() && !self.answered.is_empty());
        Some(ProbeTarget { route, model: named_model.map(str::to_owned).or(model), is_model_certain, is_streamed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_copies_only_a_model_that_has_answered_or_that_the_operator_named() {
        let asked = |model: &str| Asked { route: "/v1/messages".into(), model: Some(model.into()) };
        for (answered, failed, named, expected) in [
            (vec!["small", "big"], "big", None, ("big", true)),
            (vec!["small", "big"], "small", Some("big"), ("small", true)),
            (vec!["small"], "big", Some("big"), ("big", true)),
            (vec!["small"], "made-up", None, ("small", true)),
            (vec![], "made-up", Some("big"), ("big", true)),
            (vec![], "default", None, ("default", false)),
        ] {
            let mut so_far = AskedSoFar::default();
            for model in &answered {
                so_far.add_success(asked(model));
            }
            so_far.add_failure(asked(failed), true);
            let target = so_far.probe_target(named).unwrap();
            assert_eq!((target.model.as_deref().unwrap(), target.is_model_certain), expected, "{answered:?} {failed}");
        }
    }
}
