//! Counts of the tokens that a model has read and written.

use serde::{Deserialize, Serialize};

/// Tokens by the kinds that are priced differently. The counts do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TokenCounts {
    /// Input that was neither read from the provider's cache nor written to it.
    pub input: u64,
    /// Input that was read from the cache.
    pub cached: u64,
    /// Input that was written to the usual cache.
    pub cache_writes: u64,
    /// Input that was written to the cache that lasts an hour.
    pub hour_cache_writes: u64,
    /// Output, with reasoning.
    pub output: u64,
}

/// Tokens as results give them. The three counts add up to the total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tokens {
    /// Input that was not read from the provider's cache. It includes what was written to the cache.
    pub input: u64,
    /// Input that was read from the cache.
    pub cached: u64,
    pub output: u64,
}

impl TokenCounts {
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    /// The larger count of each kind.
    pub fn at_least(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    /// The input that was written to either cache.
    pub fn all_cache_writes(self) -> u64 {
        self.cache_writes.saturating_add(self.hour_cache_writes)
    }

    pub fn summed(self) -> Tokens {
        Tokens { input: self.input.saturating_add(self.all_cache_writes()), cached: self.cached, output: self.output }
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            input: operation(self.input, other.input),
            cached: operation(self.cached, other.cached),
            cache_writes: operation(self.cache_writes, other.cache_writes),
            hour_cache_writes: operation(self.hour_cache_writes, other.hour_cache_writes),
            output: operation(self.output, other.output),
        }
    }
}

impl Tokens {
    pub fn total(self) -> u64 {
        self.input.saturating_add(self.cached).saturating_add(self.output)
    }
}
