use std::time::Duration;

use kube::core::Status;

use crate::model::words;

/// A request that did not succeed, named for what it was to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("could not {action}: {message}")]
pub struct ClusterError {
    /// Such as `list pods in namespace shop`.
    pub action: String,
    /// The HTTP status. `None` when no answer came, so that a write may have landed.
    pub code: Option<u16>,
    pub message: String,
    pub(super) retry_after: Option<Duration>,
    /// Asking again cannot help, whatever the status suggests.
    pub(super) is_final: bool,
    refused_by_budget: bool,
}

impl ClusterError {
    pub fn new(action: impl Into<String>, message: impl Into<String>) -> Self {
        let (action, message) = (action.into(), message.into());
        Self { action, code: None, message, retry_after: None, is_final: false, refused_by_budget: false }
    }

    pub fn with_code(self, code: u16) -> Self {
        Self { code: Some(code), ..self }
    }

    pub(super) fn unanswered(action: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::new(action, words::excerpt(&root.to_string()))
    }

    pub fn from_transport(action: &str, error: &kube::Error) -> Self {
        match error {
            kube::Error::Auth(error) => Self::new(action, super::connect::describe_auth(error)),
            other => Self::unanswered(action, other),
        }
    }

    pub(super) fn refused(action: &str, code: u16, body: &[u8]) -> Self {
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        let budget = causes.find(|cause| cause.reason == "DisruptionBudget");
        let message = match budget {
            Some(cause) => cause.message.clone(),
            None if status.message.is_empty() => format!("the server answered {code}"),
            None => status.message.clone(),
        };
        // That answer asks for another try. It is also given when the pod changes during its eviction.
        let refused_by_budget = budget.is_some() && !message.contains("is still being processed");
        // An eviction under two budgets is refused with a 500.
        let is_final = refused_by_budget || message.contains("more than one PodDisruptionBudget");
        Self { code: Some(code), is_final, refused_by_budget, ..Self::new(action, words::excerpt(&message)) }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    /// Refused by the authorizer, where admission control answers with the same status.
    pub fn lacks_permission(&self) -> bool {
        self.is_forbidden() && self.message.contains("User \"") && self.message.contains("\" cannot ")
    }

    /// The server understood who asks and for what, and validation or a policy said no.
    pub fn is_refused_by_admission(&self) -> bool {
        !(self.is_transient() || self.is_not_found() || self.is_conflict() || self.lacks_permission())
    }

    pub fn is_refused_by_quota(&self) -> bool {
        let phrases = ["exceeded quota: ", "failed quota: ", "status unknown for quota: "];
        self.is_forbidden() && phrases.iter().any(|phrase| self.message.contains(phrase))
    }

    pub fn is_refused_by_budget(&self) -> bool {
        self.refused_by_budget
    }

    /// Whether the request may have landed, or may succeed later.
    pub fn is_transient(&self) -> bool {
        !self.is_final && self.code.is_none_or(|code| matches!(code, 401 | 408 | 429 | 500..))
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(result: Result<T, ClusterError>) -> Result<Option<T>, ClusterError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_eviction_is_tried_again_unless_its_budget_has_refused_it() {
        for (message, is_refused) in [
            ("The disruption budget web needs 1 healthy pods and has 1 currently", true),
            ("The disruption budget web is still being processed by the server.", false),
        ] {
            let status =
                serde_json::json!({"details": {"causes": [{"reason": "DisruptionBudget", "message": message}]}});
            let error = ClusterError::refused("evict", 429, status.to_string().as_bytes());
            assert_eq!((error.is_refused_by_budget(), error.is_transient()), (is_refused, !is_refused), "{message}");
        }
    }
}
