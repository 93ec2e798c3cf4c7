//! What labctl knows of model providers' HTTP APIs.

use jiff::Timestamp;

/// The APIs for asking a model for an answer that labctl can recognise.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    AnthropicMessages,
    OpenAiResponses,
    OpenAiChat,
    Gemini,
}

impl Api {
    /// Recognises an API by the end of a request's path, such as `/v1/messages` or `/models/x:generateContent`.
    pub fn of_route(route: &str) -> Option<Self> {
        match route.rsplit(['/', ':']).next()? {
            "messages" => Some(Self::AnthropicMessages),
            "responses" => Some(Self::OpenAiResponses),
            "completions" if route.ends_with("/chat/completions") => Some(Self::OpenAiChat),
            "generateContent" | "streamGenerateContent" => Some(Self::Gemini),
            _ => None,
        }
    }
}

/// How long a provider's answer asks its caller to wait: until the quota is renewed, or else for its `Retry-After`.
///
/// `quota_resets_at` is in seconds since 1970, and is ignored if it is in the past.
pub fn seconds_to_wait(quota_resets_at: Option<i64>, retry_after: Option<u64>) -> Option<u64> {
    if let Some(reset) = quota_resets_at
        && let Some(until_reset) = reset.checked_sub(Timestamp::now().as_second())
        && let Ok(seconds) = u64::try_from(until_reset)
    {
        return Some(seconds);
    }
    retry_after
}
