mod keeping;
mod summary;

use std::io::{Cursor, Write};

use calamine::{Reader, Xlsx};
use zip::{ZipArchive, ZipWriter};

use super::{Built, build};
use crate::input::{self, Options};
use crate::model::{Outcome, Row, Status};
use crate::report::Report;
use crate::settings::Prices;

const HEADER: [&str; 6] =
    ["Namespace", "Kind", "Workload Name", "Container", "CPU Request Recommendation", "Mem Request Recommendation"];
const TABLE: &str = "xl/worksheets/sheet1.xml";

fn read(file: &[u8]) -> input::Input {
    let mut saved = tempfile::NamedTempFile::new().unwrap();
    saved.write_all(file).unwrap();
    input::read_path(saved.path(), &Options::default()).unwrap()
}

fn run(file: &[u8], prices: Option<Prices>, outcome: impl Fn(&Row) -> Outcome) -> Built {
    let mut input = read(file);
    input.rows.iter_mut().for_each(|row| row.set_outcome(outcome(row)));
    build(&input.source, Some(&Report { prices, ..Report::new("run", &input.rows) })).unwrap()
}

fn applied(file: &[u8]) -> Built {
    run(file, None, |_| Outcome::new(Status::Applied, "done"))
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn parts(file: &[u8]) -> Vec<(String, Vec<u8>)> {
    let mut archive = ZipArchive::new(Cursor::new(file)).unwrap();
    let unpack = |index| {
        let (mut part, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
        std::io::copy(&mut part, &mut bytes).unwrap();
        (String::from_utf8_lossy(part.name_raw()).into_owned(), bytes)
    };
    (0..ZipArchive::new(Cursor::new(file)).unwrap().len()).map(unpack).collect()
}

fn part(file: &[u8], name: &str) -> String {
    std::io::read_to_string(ZipArchive::new(Cursor::new(file)).unwrap().by_name(name).unwrap()).unwrap()
}

/// The file with one part changed.
fn altered(file: &[u8], name: &str, change: impl Fn(String) -> String) -> Vec<u8> {
    let mut out = ZipWriter::new(Cursor::new(Vec::new()));
    for (own, bytes) in parts(file) {
        out.start_file(&own, zip::write::SimpleFileOptions::default()).unwrap();
        out.write_all(&if own == name { change(part(file, name)).into_bytes() } else { bytes }).unwrap();
    }
    out.finish().unwrap().into_inner()
}

/// Each row that holds something, with its cells between bars.
fn lines(file: &[u8], sheet: &str) -> Vec<String> {
    let range = Xlsx::new(Cursor::new(file)).unwrap().worksheet_range(sheet).unwrap();
    let line = |row: &[calamine::Data]| {
        row.iter().map(ToString::to_string).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("|")
    };
    range.rows().map(line).filter(|line| !line.is_empty()).collect()
}

#[track_caller]
fn mentions(text: &str, wanted: &[&str]) {
    for wanted in wanted {
        assert!(text.contains(wanted), "no {wanted} in {text}");
    }
}
