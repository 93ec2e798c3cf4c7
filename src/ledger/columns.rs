//! How labctl's types are written in columns.

use super::{BatchKind, EventKind, GradingKind, Phase, Role, Stage, Stop, WorkerState};
use crate::model::{AttemptId, BatchId, Cause, LabId, RunnerId, RuntimeKind, TrialId, Verdict, WorkerId};
use crate::outcome::{ControlWork, Rule};
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

macro_rules! as_text {
    ($read:expr; $($name:ty),*) => {$(
        impl ToSql for $name {
            fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
                self.to_string().to_sql(column)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef) -> FromSqlResult<Self> {
                value.as_str().and_then($read)
            }
        }
    )*};
}

as_text!(|text: &str| Ok(text.to_owned().into()); LabId, BatchId, TrialId, AttemptId, WorkerId, RunnerId);
as_text!(|text: &str| text.parse().map_err(FromSqlError::other); Verdict, Cause, RuntimeKind, BatchKind, GradingKind, Role, WorkerState, EventKind, Phase, Stop, Stage, Rule, ControlWork);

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
