//! Whether a condition (one assignment under one variant) may start attempts at present, and if not, why.

use std::fmt;

/// The texts are reasons, in words for the operator.
#[derive(Clone, Debug, PartialEq)]
pub enum ConditionStatus {
    /// Its attempts may start.
    Ready,
    /// Its images are being built, or are waiting for that.
    AwaitsImages,
    /// Its checks are first being tried on work that is known to be sound. Its workers may start meanwhile.
    AwaitsControl,
    /// Nothing starts until a fault has passed.
    Paused(String),
    /// Paused, but one attempt may start, to find out whether the model's provider is back.
    MayTestProvider(String),
    /// Nothing more starts until `labctl resume`.
    Stopped(ConditionStop),
}

/// Why a condition has been stopped. It is displayed as the whole text that it was made from.
#[derive(Clone, Debug, PartialEq)]
pub struct ConditionStop {
    /// What went wrong, in one line.
    pub message: String,
    /// What a program, such as the checks or the agent, printed about it.
    pub output: Option<String>,
}

impl ConditionStop {
    /// Takes a reason as rulings and controls give it: one line, which may be followed by a program's output.
    pub fn from_reason(reason: &str) -> Self {
        match reason.split_once('\n') {
            Some((message, output)) => Self { message: message.into(), output: Some(output.into()) },
            None => Self { message: reason.into(), output: None },
        }
    }

    /// The message for use without the output, and so without the colon that introduces it.
    pub fn summary(&self) -> &str {
        self.message.trim_end_matches([':', '\r'])
    }
}

impl fmt::Display for ConditionStop {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.output {
            Some(output) => write!(formatter, "{}\n{output}", self.message),
            None => formatter.write_str(&self.message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_split_after_its_first_line_and_displayed_whole() {
        let stop = ConditionStop::from_reason("they crash:\none\ntwo");
        assert_eq!(stop.summary(), "they crash");
        assert_eq!(stop.output.as_deref(), Some("one\ntwo"));
        for reason in ["refused", "refused\n", "they crash:\none\ntwo"] {
            assert_eq!(ConditionStop::from_reason(reason).to_string(), reason);
        }
    }
}
