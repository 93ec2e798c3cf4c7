//! What a model's tokens cost: the prices from `--prices`, and those from a lab's `prices.yaml`.

use super::{Dollars, TokenCounts};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::str::FromStr;

/// What Anthropic charges for a write to its usual cache and to its one-hour cache, as multiples of the price of input.
const CACHE_WRITE_MULTIPLE: f64 = 1.25;
const HOUR_CACHE_WRITE_MULTIPLE: f64 = 2.0;

/// Dollars for a million input, cached and output tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Prices([Dollars; 3]);

/// One model's prices, in dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "prices such as {input: 3, cached: 0.30, output: 15}")]
pub struct ModelPrices {
    input: Dollars,
    /// For input that is read from the provider's cache.
    cached: Dollars,
    output: Dollars,
    /// For input that is written to the cache. By default it is 1.25 times `input`.
    cache_writes: Option<Dollars>,
    /// For input that is written to the cache that lasts an hour. By default it is twice `input`.
    hour_cache_writes: Option<Dollars>,
}

/// The prices of models, by name. A name that ends in `*` stands for every model whose name begins so.
pub type PriceTable = BTreeMap<String, ModelPrices>;

/// Dollars for a million tokens of each kind in [`TokenCounts`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct TokenPrices {
    input: f64,
    cached: f64,
    cache_writes: f64,
    hour_cache_writes: f64,
    output: f64,
}

/// The prices that hold for one variant, as its gateway takes them. The first entry that matches a model is its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PriceList(Vec<PriceEntry>);

#[derive(Clone, Debug, PartialEq, Serialize)]
struct PriceEntry {
    model: String,
    price: TokenPrices,
}

impl PriceList {
    /// The list for a variant that names `model` and has `flag` as its `--prices`. Those are for that model, and for
    /// any that the lab's `table` lacks. The list is empty if the variant's own model has no price.
    pub fn new(table: &PriceTable, flag: Option<Prices>, model: Option<&str>) -> Self {
        let mut entries: Vec<PriceEntry> =
            table.iter().map(|(model, prices)| PriceEntry { model: model.clone(), price: (*prices).into() }).collect();
        // Whole names come first, and then the patterns from the longest to the shortest.
        entries.sort_by_key(|entry| (entry.model.ends_with('*'), std::cmp::Reverse(entry.model.len())));
        if let Some(flag) = flag {
            if let Some(model) = model {
                entries.insert(0, PriceEntry { model: model.into(), price: flag.into() });
            }
            entries.push(PriceEntry { model: "*".into(), price: flag.into() });
        }
        let list = Self(entries);
        if model.is_some() && list.of(model).is_none() { Self::default() } else { list }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The prices of a model. One with no name matches only `*`.
    pub fn of(&self, model: Option<&str>) -> Option<TokenPrices> {
        let name = model.unwrap_or_default();
        let is_match = |entry: &&PriceEntry| match entry.model.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => entry.model == name,
        };
        self.0.iter().find(is_match).map(|entry| entry.price)
    }
}

impl TokenPrices {
    /// What `tokens` cost, in dollars.
    pub fn of(self, tokens: TokenCounts) -> f64 {
        let millionths = self.input * tokens.input as f64
            + self.cached * tokens.cached as f64
            + self.cache_writes * tokens.cache_writes as f64
            + self.hour_cache_writes * tokens.hour_cache_writes as f64
            + self.output * tokens.output as f64;
        millionths / 1e6
    }
}

impl From<ModelPrices> for TokenPrices {
    fn from(prices: ModelPrices) -> Self {
        let input = prices.input.0;
        Self {
            input,
            cached: prices.cached.0,
            cache_writes: prices.cache_writes.map_or(input * CACHE_WRITE_MULTIPLE, |price| price.0),
            hour_cache_writes: prices.hour_cache_writes.map_or(input * HOUR_CACHE_WRITE_MULTIPLE, |price| price.0),
            output: prices.output.0,
        }
    }
}

impl From<Prices> for TokenPrices {
    fn from(Prices([input, cached, output]): Prices) -> Self {
        ModelPrices { input, cached, output, cache_writes: None, hour_cache_writes: None }.into()
    }
}

impl FromStr for Prices {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let prices = text.split(',').map(str::parse).collect::<Result<Vec<Dollars>, _>>()?;
        prices.try_into().map(Self).map_err(|_| "give three prices: INPUT,CACHED,OUTPUT".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLION: u64 = 1_000_000;

    #[test]
    fn cache_writes_cost_a_multiple_of_input() {
        let prices = TokenPrices::from("4,1,10".parse::<Prices>().unwrap());
        assert_eq!(prices.of(TokenCounts { cache_writes: MILLION, ..TokenCounts::default() }), 5.0);
        assert_eq!(prices.of(TokenCounts { hour_cache_writes: MILLION, ..TokenCounts::default() }), 8.0);
    }

    #[test]
    fn the_flag_is_for_the_variants_model_and_the_closest_name_for_any_other() {
        let entry = |input: u32| serde_json::json!({"input": input, "cached": 0, "output": 0});
        let table = serde_json::json!({"a*": entry(1), "a-big*": entry(2), "a-big": entry(3)});
        let table: PriceTable = serde_json::from_value(table).unwrap();
        let input_price = |list: &PriceList, model| list.of(Some(model)).map(|prices| prices.input);
        let models = ["a-small", "a-big-2", "a-big", "b"];

        let list = PriceList::new(&table, None, None);
        assert_eq!(models.map(|model| input_price(&list, model)), [Some(1.0), Some(2.0), Some(3.0), None]);
        let list = PriceList::new(&table, "9,0,0".parse().ok(), Some("a-big"));
        assert_eq!(models.map(|model| input_price(&list, model)), [Some(1.0), Some(2.0), Some(9.0), Some(9.0)]);
        assert!(PriceList::new(&table, None, Some("b")).is_empty());
    }
}
