//! An xlsx file as parts that refer to each other. A part that is not replaced is copied without being unpacked.

pub mod graft;
pub mod xml;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, BufWriter, Cursor, Read, Write};

use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use self::xml::{DECLARATION, Element};
use super::Error;

pub const RELATIONSHIPS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
const LINKS: &str = "http://schemas.openxmlformats.org/package/2006/relationships";
const TYPES: &str = "[Content_Types].xml";
/// On a large sheet the default level takes much longer, for a file that is little smaller.
const COMPRESSION_LEVEL: i64 = 3;

pub type Packer = BufWriter<ZipWriter<Cursor<Vec<u8>>>>;

/// One part's reference to another.
pub struct Link {
    pub id: String,
    /// The last word of its type, such as `worksheet`.
    pub kind: String,
    pub part: String,
}

pub struct Package<'a> {
    archive: ZipArchive<Cursor<&'a [u8]>>,
    /// Each as an archive of that one part, so that a large sheet is never held unpacked.
    written: BTreeMap<String, Vec<u8>>,
    removed: BTreeSet<String>,
}

impl<'a> Package<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, Error> {
        Ok(Self { archive: ZipArchive::new(Cursor::new(bytes))?, written: BTreeMap::new(), removed: BTreeSet::new() })
    }

    fn has(&self, part: &str) -> bool {
        self.written.contains_key(part) || !self.removed.contains(part) && self.archive.index_for_name(part).is_some()
    }

    pub fn read(&mut self, part: &str) -> Result<Element, Error> {
        match self.written.get(part) {
            Some(packed) => Element::parse(BufReader::new(ZipArchive::new(Cursor::new(packed))?.by_index(0)?)),
            None => Element::parse(BufReader::new(self.archive.by_name(part)?)),
        }
    }

    pub fn write(&mut self, part: &str, root: &Element) -> Result<(), Error> {
        let packed = pack(part, |out| Ok(root.write(out)?))?;
        self.written.insert(part.to_owned(), packed);
        Ok(())
    }

    /// Streams a part of the original through `edit`.
    pub fn rewrite(
        &mut self,
        part: &str,
        edit: impl FnOnce(&mut dyn Read, &mut Packer) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut original = self.archive.by_name(part)?;
        self.written.insert(part.to_owned(), pack(part, |out| edit(&mut original, out))?);
        Ok(())
    }

    /// Adds a part as `STEM1.xml`, or under the first number that is free.
    pub fn add(&mut self, stem: &str, content_type: &str, root: &Element) -> Result<String, Error> {
        let free = (1..u32::MAX).map(|number| format!("{stem}{number}.xml")).find(|part| !self.has(part));
        let part = free.unwrap_or_default();
        self.write(&part, root)?;
        self.set_type(&part, Some(content_type))?;
        Ok(part)
    }

    pub fn set_type(&mut self, part: &str, content_type: Option<&str>) -> Result<(), Error> {
        let (mut types, name) = (self.read(TYPES)?, format!("/{part}"));
        types.children.retain(|entry| entry.get("PartName").is_none_or(|known| !known.eq_ignore_ascii_case(&name)));
        let entry = |kind| Element::new("Override").with("PartName", &name).with("ContentType", kind);
        types.children.extend(content_type.map(entry));
        types.set("xmlns", "http://schemas.openxmlformats.org/package/2006/content-types");
        self.write(TYPES, &types)
    }

    fn links_of(&mut self, part: &str) -> Result<Element, Error> {
        let list = links_part(part);
        Ok(if self.has(&list) { self.read(&list)? } else { Element::new("Relationships") }.with("xmlns", LINKS))
    }

    /// What a part refers to within the package. The empty name is the package itself.
    pub fn links(&mut self, part: &str) -> Result<Vec<Link>, Error> {
        Ok(self.links_of(part)?.children.iter().filter_map(|entry| Link::of(entry, part)).collect())
    }

    pub fn linked(&mut self, part: &str, kind: &str) -> Result<Option<String>, Error> {
        Ok(self.links(part)?.into_iter().find(|link| link.kind == kind).map(|link| link.part))
    }

    /// Returns the id of the new link, which in a part with no other is `rId1`.
    pub fn link(&mut self, from: &str, kind: &str, to: &str) -> Result<String, Error> {
        let links = self.links_of(from)?;
        let taken: BTreeSet<String> = links.children.iter().filter_map(|entry| entry.get("Id")).collect();
        let id = (1..u32::MAX).map(|number| format!("rId{number}")).find(|id| !taken.contains(id)).unwrap_or_default();
        let target = to.strip_prefix(folder(from)).map_or_else(|| format!("/{to}"), str::to_owned);
        let entry = Element::new("Relationship").with("Id", &id).with("Type", format!("{RELATIONSHIPS}/{kind}"));
        self.write(&links_part(from), &links.holding(entry.with("Target", target)))?;
        Ok(id)
    }

    /// Removes links, and the parts that only they led to. Returns whether there were any.
    pub fn unlink(&mut self, from: &str, is_unwanted: impl Fn(&str) -> bool) -> Result<bool, Error> {
        let mut links = self.links_of(from)?;
        let count = links.children.len();
        links.children.retain(|entry| !is_unwanted(&kind_of(entry)));
        if links.children.len() == count {
            return Ok(false);
        }
        let before = self.reachable()?;
        self.write(&links_part(from), &links)?;
        for part in before.difference(&self.reachable()?) {
            self.set_type(part, None)?;
            self.set_type(&links_part(part), None)?;
            self.removed.extend([part.clone(), links_part(part)]);
        }
        Ok(true)
    }

    fn reachable(&mut self) -> Result<BTreeSet<String>, Error> {
        let (mut seen, mut waiting) = (BTreeSet::new(), vec![String::new()]);
        while let Some(part) = waiting.pop() {
            waiting.extend(self.links(&part)?.into_iter().map(|link| link.part).filter(|to| seen.insert(to.clone())));
        }
        Ok(seen)
    }

    pub fn finish(mut self) -> Result<Vec<u8>, Error> {
        let mut out = ZipWriter::new(Cursor::new(Vec::new()));
        let copy_written = |out: &mut ZipWriter<_>, packed: Vec<u8>| {
            out.raw_copy_file(ZipArchive::new(Cursor::new(packed))?.by_index_raw(0)?)
        };
        for index in 0..self.archive.len() {
            let original = self.archive.by_index_raw(index)?;
            let name = String::from_utf8_lossy(original.name_raw()).into_owned();
            match self.written.remove(&name) {
                Some(packed) => copy_written(&mut out, packed)?,
                None if self.removed.contains(&name) => {}
                None => out.raw_copy_file(original)?,
            }
        }
        self.written.into_values().try_for_each(|packed| copy_written(&mut out, packed))?;
        Ok(out.finish()?.into_inner())
    }
}

impl Link {
    fn of(entry: &Element, from: &str) -> Option<Self> {
        let target = entry.get("Target").filter(|_| entry.get("TargetMode").as_deref() != Some("External"))?;
        let path = if target.starts_with('/') { target } else { format!("{}{target}", folder(from)) };
        let mut steps = Vec::new();
        for step in path.split('/').filter(|step| !matches!(*step, "" | ".")) {
            if step == ".." {
                steps.pop();
            } else {
                steps.push(step);
            }
        }
        Some(Self { id: entry.get("Id")?, kind: kind_of(entry), part: steps.join("/") })
    }
}

fn kind_of(entry: &Element) -> String {
    entry.get("Type").unwrap_or_default().rsplit('/').next().unwrap_or_default().to_owned()
}

fn folder(part: &str) -> &str {
    &part[..part.rfind('/').map_or(0, |slash| slash + 1)]
}

fn links_part(part: &str) -> String {
    let (folder, file) = part.split_at(folder(part).len());
    format!("{folder}_rels/{file}.rels")
}

fn pack(part: &str, write: impl FnOnce(&mut Packer) -> Result<(), Error>) -> Result<Vec<u8>, Error> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(part, SimpleFileOptions::default().compression_level(Some(COMPRESSION_LEVEL)))?;
    let mut out = BufWriter::with_capacity(1 << 16, archive);
    out.write_all(DECLARATION.as_bytes())?;
    write(&mut out)?;
    Ok(out.into_inner().map_err(|error| error.into_error())?.finish()?.into_inner())
}
