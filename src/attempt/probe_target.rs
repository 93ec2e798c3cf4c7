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
    pub is_streamed: bool,
}

/// What the agent's requests so far have asked for.
#[derive(Default)]
pub struct AskedSoFar {
    /// That of the first request, which the agent's program sent before its model could steer it.
    first: Option<Asked>,
    /// Those that were answered, each once, in order.
    answered: Vec<Asked>,
    last_failed: Option<Asked>,
}

impl AskedSoFar {
    pub fn add_success(&mut self, asked: Asked) {
        if self.answered.len() < MAX_ANSWERED && !self.answered.contains(&asked) {
            self.answered.push(asked);
        }
    }

    pub fn add_failure(&mut self, asked: Asked) {
        self.first.get_or_insert_with(|| asked.clone());
        self.last_failed = Some(asked);
    }

    /// The path of the first request that was answered, or else of the first that was sent.
    pub fn route(&self) -> Option<&str> {
        self.answered.first().or(self.first.as_ref()).map(|asked| asked.route.as_str())
    }

    /// `named_model` is the one that the operator gave. `None` if nothing has been asked yet.
    pub fn probe_target(&self, named_model: Option<&str>) -> Option<ProbeTarget> {
        let usual = self.answered.first().or(self.first.as_ref())?;
        let failed = self.last_failed.as_ref().unwrap_or(usual);
        let is_named = |model: &Option<String>| model.is_some() && model.as_deref() == named_model;
        let has_answered = self.answered.iter().any(|asked| asked.route == failed.route && asked.model == failed.model);
        let (route, model) = if has_answered && failed.model.is_some() {
            (failed.route.clone(), failed.model.clone())
        } else if is_named(&failed.model) {
            (usual.route_for(named_model?), failed.model.clone())
        } else if usual.has_model_in_route() {
            (usual.route.clone(), usual.model.clone())
        } else {
            (usual.route.clone(), named_model.map(str::to_owned).or_else(|| usual.model.clone()))
        };
        // A model that the agent found by itself may take only special requests, and a provider may refuse streams.
        let is_usual_model =
            model == usual.model && (usual.has_model_in_route() || (model.is_some() && !self.answered.is_empty()));
        let is_streamed = failed.is_streamed;
        let is_usual_form =
            usual.is_streamed == is_streamed || self.answered.iter().any(|asked| asked.is_streamed == is_streamed);
        Some(ProbeTarget { route, is_sound: (is_named(&model) || is_usual_model) && is_usual_form, model, is_streamed })
    }
}

impl Asked {
    /// Gemini's routes name the model.
    fn has_model_in_route(&self) -> bool {
        self.route.contains("/models/")
    }

    /// The route of the same request for another model.
    fn route_for(&self, model: &str) -> String {
        match &self.model {
            Some(own) => self.route.replace(&format!("/models/{own}:"), &format!("/models/{model}:")),
            None => self.route.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(model: &str) -> Asked {
        Asked { route: "/v1/messages".into(), model: Some(model.into()), is_streamed: false }
    }

    fn target(answered: Vec<Asked>, failed: Asked, named: Option<&str>) -> ProbeTarget {
        let mut so_far = AskedSoFar::default();
        for asked in answered {
            so_far.add_success(asked);
        }
        so_far.add_failure(failed);
        so_far.probe_target(named).unwrap()
    }

    #[test]
    fn a_probe_copies_only_a_model_that_has_answered_or_that_the_operator_named() {
        for (answered, failed, named, expected) in [
            (vec!["small", "big"], "big", None, ("big", false)),
            (vec!["small", "big"], "small", Some("big"), ("small", true)),
            (vec!["small"], "big", Some("big"), ("big", true)),
            (vec!["small"], "made-up", None, ("small", true)),
            (vec![], "made-up", Some("big"), ("big", true)),
            (vec![], "default", None, ("default", false)),
        ] {
            let target = target(answered.iter().copied().map(asked).collect(), asked(failed), named);
            assert_eq!((target.model.as_deref().unwrap(), target.is_sound), expected, "{answered:?} {failed}");
        }
    }

    #[test]
    fn a_stream_that_has_never_been_answered_may_be_refused_for_being_one() {
        let target = target(vec![asked("big")], Asked { is_streamed: true, ..asked("big") }, Some("big"));
        assert!(target.is_streamed && !target.is_sound);
    }

    #[test]
    fn the_named_model_is_put_into_a_route_that_has_been_answered() {
        let gemini = |model: &str, start: &str| Asked {
            route: format!("{start}/models/{model}:generateContent"),
            ..asked(model)
        };
        let route = |failed| target(vec![gemini("helper", "/v1")], gemini(failed, "/made-up"), Some("big")).route;
        assert_eq!(
            [route("big"), route("made-up")],
            ["/v1/models/big:generateContent", "/v1/models/helper:generateContent"]
        );
    }
}
