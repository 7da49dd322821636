//! Which workload a pod belonged to, when its name is all that is left of it.

use super::Workload;

/// The server cuts a generated name's stem to this, to leave room for five random letters.
const LONGEST_STEM: usize = 58;

/// Generated names have no vowels, so that they spell no words.
fn is_generated(part: &str) -> bool {
    part.chars().all(|letter| "bcdfghjklmnpqrstvwxz2456789".contains(letter))
}

pub(super) fn is_random(part: &str) -> bool {
    part.len() == 5 && is_generated(part)
}

pub(super) fn is_hash(part: &str) -> bool {
    (5..=10).contains(&part.len()) && part.chars().all(|letter| "bcdf456789".contains(letter))
}

pub(super) fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

impl Workload {
    /// `web` did not make the pods of `web-api`.
    pub fn may_have_made(&self, pod: &str) -> bool {
        let (name, parts) = (self.name(), self.kind.pod_name_parts);
        let Some(rest) = pod.strip_prefix(name).and_then(|rest| rest.strip_prefix('-')) else {
            return pod.len() == LONGEST_STEM + 5
                && name.len() >= LONGEST_STEM
                && pod.get(..LONGEST_STEM) == name.get(..LONGEST_STEM);
        };
        let is_cut = pod.len() == LONGEST_STEM + 5 && parts.len() > 1 && !rest.contains('-') && is_generated(rest);
        is_cut || rest.split('-').count() == parts.len() && rest.split('-').zip(parts).all(|(part, fits)| fits(part))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::Kind;

    #[test]
    fn a_name_that_only_starts_alike_is_anothers() {
        let long = "a".repeat(52);
        for (kind, name, pod, expected) in [
            ("deploy", "web", "web-5d9c7b6f48-x2k8p", true),
            ("deploy", "web", "web-api-5d9c7b6f48-x2k8p", false),
            ("deploy", "web", "web-proxy-x2k8p", false),
            ("deploy", "web", "web-0", false),
            ("deploy", &long, &format!("{long}-5d9c7x2k8p"), true),
            ("sts", "db", "db-12", true),
            ("sts", "db", "db-2-0", false),
            ("ds", "agent", "agent-x2k8p", true),
            ("ds", "agent", "agent-5d9c7b6f48-x2k8p", false),
            ("cj", "report", "report-29984160-x2k8p", true),
        ] {
            let mut workload = Workload { kind: Kind::parse(kind).unwrap(), ..Workload::default() };
            workload.metadata.name = name.into();
            assert_eq!(workload.may_have_made(pod), expected, "{pod}");
        }
    }
}
