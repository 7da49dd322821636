//! Names the mutating policies and webhooks that match an object. Only a courtesy, so a failed read names none.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{Api, Cluster};
use crate::objects::{Labels, Meta, Object, Selector};
use crate::plan::facts::Facts;

/// Newest last, since a cluster that serves both is older than the first release that serves only `v1`.
const POLICY_VERSIONS: [&str; 2] = ["v1beta1", "v1"];

/// The fields that we read of a policy, of its binding, and of a webhook configuration.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Registration {
    metadata: Meta,
    spec: Spec,
    webhooks: Vec<Scope>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    policy_name: String,
    #[serde(alias = "matchResources")]
    match_constraints: Scope,
    mutations: Value,
    variables: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scope {
    namespace_selector: Selector,
    object_selector: Selector,
    #[serde(alias = "resourceRules")]
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    resources: Vec<String>,
}

impl Object for Registration {
    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

pub async fn mutating(cluster: &Cluster, facts: &Facts, api: Api, object: &Value) -> Vec<String> {
    let labels = Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
    let selects = |scope: &Scope| {
        let mut namespace = facts.namespace.itself.iter().flatten();
        namespace.all(|namespace| scope.namespace_selector.matches(&namespace.metadata.labels))
            && scope.object_selector.matches(&labels)
    };
    let names_api = |scope: &Scope| {
        let mut resources = scope.rules.iter().flat_map(|rule| &rule.resources);
        resources.any(|resource| resource == api.plural || resource == "*" || resource == "*/*")
    };
    let list = async |api: Api| -> Vec<Arc<Registration>> { cluster.list(&api.everywhere()).await.unwrap_or_default() };
    let mut names = Vec::new();
    for version in POLICY_VERSIONS {
        let (policies, bindings) = tokio::join!(
            list(Api::admission(version, "mutatingadmissionpolicies")),
            list(Api::admission(version, "mutatingadmissionpolicybindings"))
        );
        for policy in &policies {
            let Spec { match_constraints: scope, mutations, variables, .. } = &policy.spec;
            let is_bound = bindings.iter().any(|binding| {
                binding.spec.policy_name == policy.metadata.name && selects(&binding.spec.match_constraints)
            });
            if is_bound && selects(scope) && names_api(scope) && format!("{mutations}{variables}").contains("resources")
            {
                names.push(format!("MutatingAdmissionPolicy {}", policy.metadata.name));
            }
        }
        if !policies.is_empty() {
            break;
        }
    }
    for configuration in list(Api::MUTATING_WEBHOOKS).await {
        if configuration.webhooks.iter().any(|scope| selects(scope) && names_api(scope)) {
            names.push(format!("MutatingWebhookConfiguration {}", configuration.metadata.name));
        }
    }
    names
}
