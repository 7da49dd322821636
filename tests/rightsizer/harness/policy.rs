//! Admission policies that apply to one namespace.

use super::*;

const MUTATING: (&str, &str) = ("v1beta1", "MutatingAdmissionPolicy");
const VALIDATING: (&str, &str) = ("v1", "ValidatingAdmissionPolicy");

/// In its expressions, `variables.app` is the first container, and `variables.path` the JSON path of its resources.
#[derive(Clone)]
pub struct Policy {
    pub name: String,
    namespace: String,
    kind: (&'static str, &'static str),
    spec: Value,
}

impl Policy {
    fn new(namespace: &str, kind: (&'static str, &'static str), resource: &str, mut spec: Value) -> Self {
        let operation = if matches!(resource, "pods" | "configmaps") { "CREATE" } else { "UPDATE" };
        let rule = json!({"apiGroups": ["", "apps"], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
        let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
        spec["matchConstraints"] = json!({"resourceRules": [rule], "namespaceSelector": selector});
        let pod = if resource.starts_with("pods") { "spec" } else { "spec.template.spec" };
        if resource != "configmaps" {
            spec["variables"] = json!([
                {"name": "app", "expression": format!("object.{pod}.containers[0]")},
                {"name": "path", "expression": format!("'/{}/containers/0/resources'", pod.replace('.', "/"))},
            ]);
        }
        Self { name: format!("{namespace}-{:04x}", fastrand::u16(..)), namespace: namespace.to_owned(), kind, spec }
    }

    /// Refuses what does not satisfy the expression.
    pub fn requiring(ns: &TestNamespace, resource: &str, expression: &str) -> Self {
        Self::new(&ns.name, VALIDATING, resource, json!({"validations": [{"expression": expression}]}))
    }

    /// While `when` holds, sets what is at `path`. All three are expressions.
    pub fn setting(ns: &TestNamespace, resource: &str, path: &str, value: &str, when: &str) -> Self {
        Self::new(&ns.name, MUTATING, resource, mutation(path, value, when))
    }

    /// Raises a CPU request that is under 8m to that.
    pub fn cpu_floor(ns: &TestNamespace, resource: &str) -> Self {
        let is_under = "quantity(dyn(variables.app.resources).requests.cpu).isLessThan(quantity('8m'))";
        Self::setting(ns, resource, "variables.path + '/requests/cpu'", "'8m'", is_under)
    }

    /// Only for the workload of this name, or its pods.
    pub fn only(mut self, app: &str) -> Self {
        let names_it = format!("has(object.metadata.name) && object.metadata.name == '{app}'");
        let labels_it = format!("object.metadata.?labels.?app.orValue('') == '{app}'");
        self.spec["matchConditions"] = json!([{"name": "only", "expression": format!("{names_it} || {labels_it}")}]);
        self
    }

    /// Returns once it is in force. The server loads policies in order, so a later one that shows itself proves that.
    pub fn install(self) -> Self {
        self.create();
        let name = &self.name;
        let is_probe = format!("object.metadata.name == '{name}'");
        let spec = match self.kind {
            MUTATING => mutation("'/immutable'", "true", &is_probe),
            _ => json!({"validations": [{"expression": format!("!({is_probe})")}]}),
        };
        Self::new(&self.namespace, self.kind, "configmaps", spec).create();
        let path = format!("/api/v1/namespaces/{}/configmaps?dryRun=All", self.namespace);
        until("the policy to be in force", || match try_call("POST", &path, &json!({"metadata": {"name": name}})) {
            Ok(stored) => stored["immutable"] == true,
            Err(refusal) => refusal.contains("denied request"),
        });
        self
    }

    fn create(&self) {
        let (version, kind) = self.kind;
        let mut binding = json!({"policyName": self.name});
        if self.kind == VALIDATING {
            binding["validationActions"] = json!(["Deny"]);
        }
        for (kind, spec) in [(kind.to_owned(), self.spec.clone()), (format!("{kind}Binding"), binding)] {
            let api_version = format!("admissionregistration.k8s.io/{version}");
            create("", object(&api_version, &kind, &self.name, spec).label("test", &self.namespace).0);
        }
    }

    /// The paths that delete all the policies of a namespace.
    pub fn collections(namespace: &str) -> impl Iterator<Item = String> {
        [MUTATING, VALIDATING].into_iter().flat_map(move |(version, kind)| {
            [kind.to_owned(), format!("{kind}Binding")].map(|kind| {
                let path = api::collection(&format!("admissionregistration.k8s.io/{version}"), &kind, "");
                format!("{path}?labelSelector=test%3D{namespace}")
            })
        })
    }
}

fn mutation(path: &str, value: &str, when: &str) -> Value {
    let expression = format!("({when}) ? [JSONPatch{{op: 'add', path: {path}, value: {value}}}] : []");
    json!({"reinvocationPolicy": "Never", "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": expression}}]})
}
