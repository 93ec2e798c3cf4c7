//! JSON Schemas for the operator's files, made from the types that read them.
//!
//! An editor uses them to complete and check keys. `labctl schema` prints one, and `labctl init` writes them all.

use crate::agent::AgentDefinition;
use crate::lab::{Assignment, Plan};
use crate::stack::Stack;
use schemars::generate::SchemaSettings;
use serde_json::Value;

/// A kind of file that has a schema.
#[derive(Clone, Copy, clap::ValueEnum, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum SchemaKind {
    Stack,
    Assignment,
    Agent,
    Plan,
}

impl SchemaKind {
    pub fn schema(self) -> Value {
        // Draft 7 is the version of JSON Schema that editors support best.
        let generator = SchemaSettings::draft07().into_generator();
        match self {
            Self::Stack => generator.into_root_schema_for::<Stack>().to_value(),
            Self::Assignment => generator.into_root_schema_for::<Assignment>().to_value(),
            Self::Agent => generator.into_root_schema_for::<AgentDefinition>().to_value(),
            Self::Plan => {
                let mut schema = generator.into_root_schema_for::<Plan>().to_value();
                // A plan's keys may also be spelt as the flags of `labctl run` are. The generator does not see these
                // serde aliases.
                let properties = &mut schema["properties"];
                add_dashed_aliases(properties);
                properties["assignment"] = properties["assignments"].clone();
                properties["set"] = properties["vars"].clone();
                properties["skill"] = properties["skills"].clone();
                properties["submission"] = properties["submissions"].clone();
                let properties = &mut schema["definitions"]["Variant"]["properties"];
                add_dashed_aliases(properties);
                properties["skill"] = properties["skills"].clone();
                schema
            }
        }
    }

    /// The path of the schema within a lab.
    pub fn file_name(self) -> String {
        format!(".schemas/{self}.json")
    }
}

/// Adds a copy of each property under its name with dashes, such as `max-disk` for `max_disk`.
fn add_dashed_aliases(properties: &mut Value) {
    let Some(properties) = properties.as_object_mut() else { return };
    for (name, schema) in properties.clone() {
        properties.insert(name.replace('_', "-"), schema);
    }
}
