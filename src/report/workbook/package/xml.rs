//! A small XML part as a tree. Whatever is not edited is written back as it was spelled.

use std::io::{self, BufRead, Write};

use quick_xml::escape::{escape, unescape};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, Writer};

use crate::report::workbook::Error;

pub const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\" standalone=\"yes\"?>\n";
const SPREADSHEET: &str = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
/// Trees are walked by recursion.
const DEEPEST: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Element {
    name: String,
    /// Values are kept escaped, and so is `text`.
    attributes: Vec<(String, String)>,
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn parse(source: impl BufRead) -> Result<Self, Error> {
        let mut reader = Reader::from_reader(source);
        Self::root(&mut reader)?.filled(&mut reader)
    }

    /// The document's first start tag, with its content still to be read.
    pub fn root(reader: &mut Reader<impl BufRead>) -> Result<Self, Error> {
        let mut buffer = Vec::new();
        loop {
            match reader.read_event_into(&mut buffer)? {
                Event::Start(tag) | Event::Empty(tag) => return Self::of(&tag),
                Event::Eof => return Err(Error::Odd("a part is empty")),
                _ => {}
            }
        }
    }

    pub fn of(tag: &BytesStart<'_>) -> Result<Self, Error> {
        let mut element = Self::new(tag.name().as_ref());
        for attribute in tag.attributes() {
            let attribute = attribute.map_err(quick_xml::Error::from)?;
            element.attributes.push((attribute.key.as_ref().to_owned(), attribute.value.replace('"', "&quot;")));
        }
        Ok(element)
    }

    /// Reads on to the element's end tag.
    pub fn filled(self, reader: &mut Reader<impl BufRead>) -> Result<Self, Error> {
        let (mut current, mut parents, mut buffer) = (self, Vec::new(), Vec::new());
        loop {
            buffer.clear();
            match reader.read_event_into(&mut buffer)? {
                Event::Start(_) if parents.len() == DEEPEST => return Err(Error::Odd("a part is nested too deeply")),
                Event::Start(tag) => parents.push(std::mem::replace(&mut current, Self::of(&tag)?)),
                Event::Empty(tag) => current.children.push(Self::of(&tag)?),
                Event::End(_) | Event::Eof => {
                    let Some(parent) = parents.pop() else { return Ok(current) };
                    let child = std::mem::replace(&mut current, parent);
                    current.children.push(child);
                }
                text => {
                    let mut spelled = Writer::new(Vec::new());
                    spelled.write_event(text)?;
                    current.text.push_str(&String::from_utf8_lossy(spelled.get_ref()));
                }
            }
        }
    }

    /// For a root. Some writers give every tag a prefix, and the tags that we add have none.
    pub fn in_spreadsheet_namespace(self) -> Result<Self, Error> {
        let declared = self.attributes.iter().any(|(key, value)| key.starts_with("xmlns") && value == SPREADSHEET);
        if !declared || self.get("xmlns").is_some_and(|default| default != SPREADSHEET) {
            return Err(Error::Odd("it is in the strict dialect of xlsx, or in none"));
        }
        Ok(self.with("xmlns", SPREADSHEET))
    }

    pub fn is(&self, name: &str) -> bool {
        local(&self.name) == name
    }

    /// An attribute by its name without prefix.
    pub fn get(&self, name: &str) -> Option<String> {
        let (_, value) = self.attributes.iter().find(|(key, _)| local(key) == name)?;
        Some(unescape(value).ok()?.into_owned())
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        let value = escape(value.to_string()).into_owned();
        match self.attributes.iter_mut().find(|(key, _)| key == name) {
            Some((_, old)) => *old = value,
            None => self.attributes.push((name.to_owned(), value)),
        }
    }

    pub fn unset(&mut self, name: &str) {
        self.attributes.retain(|(key, _)| key != name);
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.set(name, value);
        self
    }

    pub fn holding(mut self, child: Self) -> Self {
        self.children.push(child);
        self
    }

    pub fn saying(self, text: &str) -> Self {
        Self { text: escape(text).into_owned(), ..self }
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.is(name))
    }

    pub fn child_mut(&mut self, name: &str) -> Option<&mut Self> {
        self.children.iter_mut().find(|child| child.is(name))
    }

    /// Adds the child if it is missing. Excel insists on the schema's order, so `after` names all that come before it.
    pub fn ensure(&mut self, name: &str, after: &[&str]) -> &mut Self {
        let place = self.children.iter().position(|child| child.is(name)).unwrap_or_else(|| {
            let last = self.children.iter().rposition(|child| after.iter().any(|name| child.is(name)));
            let place = last.map_or(0, |last| last + 1);
            self.children.insert(place, Self::new(name));
            place
        });
        &mut self.children[place]
    }

    pub fn open(&self, out: &mut impl Write) -> io::Result<()> {
        self.start(out, b">")
    }

    pub fn close(&self, out: &mut impl Write) -> io::Result<()> {
        write!(out, "</{}>", self.name)
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.text.is_empty() && self.children.is_empty() {
            return self.start(out, b"/>");
        }
        self.open(out)?;
        out.write_all(self.text.as_bytes())?;
        self.children.iter().try_for_each(|child| child.write(out))?;
        self.close(out)
    }

    fn start(&self, out: &mut impl Write, ending: &[u8]) -> io::Result<()> {
        write!(out, "<{}", self.name)?;
        self.attributes.iter().try_for_each(|(key, value)| write!(out, " {key}=\"{value}\""))?;
        out.write_all(ending)
    }
}

fn local(name: &str) -> &str {
    name.split_once(':').map_or(name, |(_, local)| local)
}
