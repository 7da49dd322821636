//! Finds the parts of an Office package, for the facts that calamine does not expose.

use std::collections::HashMap;

use quick_xml::events::Event;

use super::xml::{attribute, walk};
use crate::input::InputError;
use crate::input::limits::Archive;

pub struct Relationship {
    pub kind: String,
    pub part: String,
}

/// What `part` refers to, by relationship id. The empty name is the package itself.
pub fn relationships(archive: &mut Archive<'_>, part: &str) -> Result<HashMap<String, Relationship>, InputError> {
    let (folder, file) = part.split_at(part.rfind('/').map_or(0, |slash| slash + 1));
    let mut found = HashMap::new();
    walk(archive, &format!("{folder}_rels/{file}.rels"), |event| {
        if let Event::Start(element) = event
            && let (Some(id), Some(target)) = (attribute(element, "Id"), attribute::<String>(element, "Target"))
        {
            let part = target.strip_prefix('/').map_or_else(|| format!("{folder}{target}"), str::to_owned);
            found.insert(id, Relationship { kind: attribute(element, "Type").unwrap_or_default(), part });
        }
        Ok(())
    })?;
    Ok(found)
}
