//! Converts labctl's types to and from the values of SQLite columns.
//!
//! Ids and enums are stored as text, and structured values as JSON. The ledger's own enums call `enum_columns!` where
//! they are defined.

use crate::model::{
    AttemptId, BatchId, Cause, FindingId, FindingSeverity, FindingSource, FindingState, GuidanceKind, LabId, PinKey,
    RunnerId, RuntimeKind, Time, TranscriptFormat, TrialId, Verdict, WorkerId,
};
use crate::outcome::{ControlWork, DecidingRule};
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Implements `ToSql` for each type through `Display`, and `FromSql` through the function `$parse`.
macro_rules! text_columns {
    ($parse:expr; $($name:ty),*) => {$(
        impl rusqlite::types::ToSql for $name {
            fn to_sql(&self, column: rusqlite::types::Assign) -> rusqlite::Result<()> {
                rusqlite::types::ToSql::to_sql(&self.to_string(), column)
            }
        }

        impl rusqlite::types::FromSql for $name {
            fn column_result(value: rusqlite::types::ValueRef) -> rusqlite::types::FromSqlResult<Self> {
                value.as_str().and_then($parse)
            }
        }
    )*};
}

/// Stores each enum as the name of its variant, through `Display` and `FromStr`. An unknown name fails to read.
macro_rules! enum_columns {
    ($($name:ty),*) => {
        $crate::ledger::columns::text_columns!(
            |text: &str| text.parse().map_err(rusqlite::types::FromSqlError::other); $($name),*
        );
    };
}

/// Implements `Serialize` through `Display`, so that JSON output holds the same text as the column.
macro_rules! serialize_as_text {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    };
}

pub(super) use {enum_columns, serialize_as_text, text_columns};

text_columns!(|text: &str| Ok(text.to_owned().into()); LabId, BatchId, TrialId, AttemptId, WorkerId, RunnerId, FindingId);
text_columns!(|text: &str| text.parse().map_err(FromSqlError::other); Time);
text_columns!(|text: &str| Ok(PinKey::from_name(text)); PinKey);
enum_columns!(TranscriptFormat, Verdict, Cause, RuntimeKind, DecidingRule, ControlWork, GuidanceKind);
enum_columns!(FindingSource, FindingState, FindingSeverity);

/// Wraps a value that is stored as JSON text.
pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        serde_json::to_string(&self.0)
            .map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))?
            .to_sql(column)
    }
}

/// NULL reads as JSON's `null`.
impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str_or_null()?.unwrap_or("null")).map(Self).map_err(FromSqlError::other)
    }
}
