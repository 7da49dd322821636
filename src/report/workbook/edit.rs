//! Edits a workbook: results into its table's sheet, and the summary beside it.

use std::io::{BufReader, Read};

use quick_xml::Reader;
use quick_xml::events::Event;

use super::package::xml::Element;
use super::package::{Package, Packer, RELATIONSHIPS, graft};
use super::results::Results;
use super::styles::Palette;
use super::{Built, Error, free_name, layout, rebuild, rows, summary};
use crate::input::Source;
use crate::input::grid::{Merge, Sheet, column_name};
use crate::model::words;
use crate::report::Report;

const CONTENT: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml";
const FILTER_NAME: &str = "_xlnm._FilterDatabase";

pub struct Editor<'a> {
    package: Package<'a>,
    /// The part that lists the sheets, and its content.
    main: String,
    workbook: Element,
    styles: Element,
    styles_part: String,
    palette: Palette,
    tabs: Vec<Tab>,
    pub lost: Vec<String>,
}

struct Tab {
    name: String,
    part: String,
}

impl<'a> Editor<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut package = Package::open(bytes)?;
        let main = package.linked("", "officeDocument")?.ok_or(Error::Odd("it holds no workbook"))?;
        let mut workbook = package.read(&main)?.in_spreadsheet_namespace()?;
        let links = package.links(&main)?;
        if links.iter().any(|link| link.kind.ends_with("Macrosheet")) {
            return Err(Error::Odd("it has sheets of Excel 4 macros"));
        }
        let tab = |sheet: &Element| {
            let link = links.iter().find(|link| Some(&link.id) == sheet.get("id").as_ref());
            Tab {
                name: sheet.get("name").unwrap_or_default(),
                part: link.map(|to| to.part.clone()).unwrap_or_default(),
            }
        };
        let tabs = workbook.ensure("sheets", &[]).children.iter().map(tab).collect();
        let styles_part = match package.linked(&main, "styles")? {
            Some(part) => part,
            None => {
                let blank = rust_xlsxwriter::Workbook::new().save_to_buffer()?;
                let defaults = Package::open(&blank)?.read(graft::STYLES)?;
                let part = package.add("xl/styles", &format!("{CONTENT}.styles+xml"), &defaults)?;
                package.link(&main, "styles", &part)?;
                part
            }
        };
        let mut styles = package.read(&styles_part)?.in_spreadsheet_namespace()?;
        let palette = Palette::add_to(&mut styles)?;
        Ok(Self { package, main, workbook, styles, styles_part, palette, tabs, lost: Vec::new() })
    }

    /// Takes out what Excel would refuse in an edited xlsx file.
    pub fn make_plain(&mut self) -> Result<(), Error> {
        if self.package.unlink(&self.main, |kind| kind == "vbaProject")? {
            self.lost.push("its macros, which an xlsx file cannot hold".to_owned());
        }
        if self.package.unlink("", |kind| kind == "origin")? {
            self.lost.push("its digital signature, which no edit survives".to_owned());
        }
        // This lists every formula, and may name one that we replace. Excel makes it anew.
        self.package.unlink(&self.main, |kind| kind == "calcChain")?;
        self.package.set_type(&self.main, Some(&format!("{CONTENT}.sheet.main+xml")))
    }

    pub fn tab_named(&self, name: &str) -> Result<usize, Error> {
        self.tabs.iter().position(|tab| tab.name == name).ok_or(Error::Odd("a sheet is missing"))
    }

    /// Rewrites one sheet. Its rows are those of `values` if that is given, and else its own.
    pub fn fill(&mut self, tab: usize, values: Option<&Sheet>, results: Option<&Results>) -> Result<(), Error> {
        let part = self.tabs[tab].part.clone();
        let mut pass = Pass { values, results, palette: &self.palette, filter: None, overwritten: Vec::new() };
        self.package.rewrite(&part, |original, out| pass.run(original, out))?;
        let Pass { filter, overwritten, .. } = pass;
        if !overwritten.is_empty() {
            self.lost.push(format!("the formulas in {}, where the results go", words::list(overwritten)));
        }
        if let Some(filter) = filter {
            self.name_filter(tab, filter);
        }
        let Some(results) = results else { return Ok(()) };
        // Formulas may count the results that have just changed.
        if let Some(calculation) = self.workbook.child_mut("calcPr").filter(|_| results.are_reused) {
            calculation.set("fullCalcOnLoad", 1);
        }
        for link in self.package.links(&part)?.into_iter().filter(|link| link.kind == "table") {
            let mut table = self.package.read(&link.part)?.in_spreadsheet_namespace()?;
            if layout::extend_table(&mut table, results) {
                self.package.write(&link.part, &table)?;
            } else {
                let name = table.get("displayName").unwrap_or_default();
                self.lost.push(format!("the results inside table {name}, so sorting that table leaves them behind"));
            }
        }
        Ok(())
    }

    /// A filter's range is stored twice, the second time as a hidden name.
    fn name_filter(&mut self, tab: usize, Merge { first, last }: Merge) {
        let fixed = |(row, column): (u32, u32)| format!("${}${}", column_name(column), u64::from(row) + 1);
        let range = format!("'{}'!{}:{}", self.tabs[tab].name.replace('\'', "''"), fixed(first), fixed(last));
        let names = self.workbook.ensure("definedNames", &["sheets", "functionGroups", "externalReferences"]);
        names.children.retain(|name| {
            name.get("name").as_deref() != Some(FILTER_NAME) || name.number("localSheetId") != Some(tab)
        });
        let name = Element::new("definedName").with("name", FILTER_NAME).with("localSheetId", tab).with("hidden", 1);
        names.children.push(name.saying(&range));
    }

    /// `earlier` is the tab of an earlier run's summary, which is replaced.
    pub fn summarize(&mut self, source: &Source, report: &Report, earlier: Option<usize>) -> Result<(), Error> {
        let names = Vec::from_iter(self.tabs.iter().map(|tab| tab.name.clone()));
        let name = earlier.map_or_else(|| free_name("Summary", &names), |tab| names[tab].clone());
        let donor = summary::workbook(&name, source, report, &self.lost)?;
        let mut donor = Package::open(&donor)?;
        let sheet = graft::sheet(&mut donor, &mut self.styles)?;
        let part = match earlier {
            Some(tab) => {
                let part = self.tabs[tab].part.clone();
                self.package.unlink(&part, |_| true)?;
                self.package.write(&part, &sheet)?;
                part
            }
            None => {
                let part = self.package.add("xl/worksheets/sheet", &format!("{CONTENT}.worksheet+xml"), &sheet)?;
                let link = self.package.link(&self.main, "worksheet", &part)?;
                let sheets = self.workbook.ensure("sheets", &[]);
                let highest = sheets.children.iter().filter_map(|sheet| sheet.number::<u32>("sheetId")).max();
                let entry =
                    Element::new("sheet").with("name", name).with("sheetId", u64::from(highest.unwrap_or(0)) + 1);
                sheets.children.push(entry.with("xmlns:r", RELATIONSHIPS).with("r:id", link));
                part
            }
        };
        graft::chart(&mut donor, &mut self.package, &part)
    }

    pub fn finish(mut self) -> Result<Built, Error> {
        self.package.write(&self.main, &self.workbook)?;
        self.package.write(&self.styles_part, &self.styles)?;
        let notes = self.lost.iter().map(|lost| format!("The workbook could not keep {lost}.")).collect();
        Ok(Built { bytes: self.package.finish()?, notes })
    }
}

/// One pass over a sheet's XML. Its rows are streamed, and only what surrounds them is held.
struct Pass<'a> {
    values: Option<&'a Sheet>,
    results: Option<&'a Results<'a>>,
    palette: &'a Palette,
    filter: Option<Merge>,
    overwritten: Vec<String>,
}

impl Pass<'_> {
    fn run(&mut self, original: &mut dyn Read, out: &mut Packer) -> Result<(), Error> {
        let mut reader = Reader::from_reader(BufReader::with_capacity(1 << 16, original));
        let mut root = Element::root(&mut reader)?.in_spreadsheet_namespace()?;
        let mut buffer = Vec::new();
        let (data, has_rows) = loop {
            let (element, has_content) = match reader.read_event_into(&mut buffer)? {
                Event::Start(tag) => (Element::of(&tag)?, true),
                Event::Empty(tag) => (Element::of(&tag)?, false),
                Event::Eof => return Err(Error::Odd("a sheet has no rows")),
                _ => continue,
            };
            if element.is("sheetData") {
                break (element, has_content);
            }
            root.children.push(if has_content { element.filled(&mut reader)? } else { element });
        };
        if self.values.is_some() {
            // An outline does not know how far its rows will reach.
            root.children.retain(|child| !child.is("dimension"));
        }
        if let Some(results) = self.results {
            layout::edit_head(&mut root, results);
            let keeps_widths = results.are_reused && self.values.is_none();
            if !keeps_widths {
                layout::size_result_columns(&mut root, results);
            }
        }
        root.open(out)?;
        root.children.drain(..).try_for_each(|child| child.write(out))?;
        data.open(out)?;
        match (self.values, self.results) {
            (Some(sheet), results) => {
                if has_rows {
                    reader.read_to_end_into(quick_xml::name::QName("sheetData"), &mut buffer)?;
                }
                rebuild::write_rows(out, sheet, results, self.palette)?;
            }
            (None, Some(results)) if has_rows => {
                self.overwritten = rows::copy(&mut reader, out, results, self.palette)?
            }
            (None, _) => return Err(Error::Odd("a sheet has no rows")),
        }
        data.close(out)?;
        let mut root = root.filled(&mut reader)?;
        self.filter = self.results.and_then(|results| layout::edit_tail(&mut root, results));
        root.children.iter().try_for_each(|child| child.write(out))?;
        Ok(root.close(out)?)
    }
}
