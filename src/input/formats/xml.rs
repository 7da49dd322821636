//! Walks one XML part of a zipped workbook.

use std::io::BufReader;
use std::str::FromStr;

use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};

use crate::input::InputError;
use crate::input::limits::Archive;

/// Calls `visit` for each event. An empty element arrives as a start and an end.
pub fn walk(
    archive: &mut Archive<'_>,
    part: &str,
    mut visit: impl FnMut(&Event<'_>) -> Result<(), InputError>,
) -> Result<(), InputError> {
    let source = archive.by_name(part).map_err(|_| InputError::damaged(format!("it has no {part}")))?;
    let mut reader = quick_xml::Reader::from_reader(BufReader::with_capacity(1 << 16, source));
    reader.config_mut().expand_empty_elements = true;
    reader.config_mut().check_end_names = false;
    let mut buffer = Vec::new();
    loop {
        match reader.read_event_into(&mut buffer).map_err(InputError::damaged)? {
            Event::Eof => return Ok(()),
            event => visit(&event)?,
        }
        buffer.clear();
    }
}

/// An attribute by its name without prefix.
pub fn attribute<T: FromStr>(element: &BytesStart<'_>, name: &str) -> Option<T> {
    let mut attributes = element.attributes();
    let found =
        attributes.with_checks(false).flatten().find(|attribute| attribute.key.local_name().as_ref() == name)?;
    found.normalized_value(XmlVersion::Implicit1_0).ok()?.parse().ok()
}

pub fn is_set(element: &BytesStart<'_>, name: &str) -> bool {
    attribute::<String>(element, name).is_some_and(|value| value == "1" || value == "true")
}
