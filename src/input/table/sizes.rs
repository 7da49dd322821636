//! Reads a row's quantities: what is recommended, and what the file says is live.

use super::Table;
use crate::input::columns::{Column, Dialect, Role};
use crate::input::compound::{self, Content, Part};
use crate::input::grid::{Book, Line, SEMICOLON_SHEET, Value, column_name};
use crate::input::number::Number;
use crate::input::units::{Conventions, Reading, Typed, Unit};
use crate::model::{Field, GI, Recommendation, Resource, Skip};

impl<'a> Table<'a> {
    /// What the rows as a whole show about their bare numbers.
    pub(super) fn conventions(&self, data: &[&'a Line], book: &Book) -> Conventions {
        let mut conventions = Conventions::default();
        conventions.semicolons = book.semicolons || self.sheet.name == SEMICOLON_SHEET;
        for line in data {
            for field in Field::ALL {
                for (role, parsed) in self.parse(line, field) {
                    if let (Ok(typed), Some(column)) = (parsed, self.columns.get(role)) {
                        conventions.observe(typed, field.resource(), self.unit(column, field.resource()));
                    }
                }
            }
        }
        conventions
    }

    pub(super) fn has_amount(&self, line: &'a Line) -> bool {
        let mut values = Field::ALL.into_iter().flat_map(|field| self.parse(line, field));
        values.any(|(_, parsed)| matches!(parsed, Ok(Typed::Amount(..))))
    }

    /// Why there is nothing to do for a row whose recommendations are all blank.
    pub(super) fn why_blank(&self, line: &'a Line) -> Option<String> {
        let is_blank = |field: Field| matches!(self.parse(line, field), [_, (_, Ok(Typed::Blank))]);
        if !Field::ALL.into_iter().filter(|field| self.reads(*field)).all(is_blank) {
            return None;
        }
        Some(match Field::ALL.into_iter().all(is_blank) {
            true => Skip::NoRecommendation.advised("the row has no recommendation"),
            false => "the row recommends only limits that this run does not read; see --use-limits".to_owned(),
        })
    }

    fn reads(&self, field: Field) -> bool {
        !field.is_limit() || self.limits.contains(&field)
    }

    fn unit(&self, column: Column, resource: Resource) -> Option<Unit> {
        column
            .unit
            .or((!matches!(self.columns.dialect, Dialect::Sheet | Dialect::OpenShift)).then(|| Unit::base(resource)))
    }

    /// Whether the column's header has a unit that we do not know, or its neighbours' unit gives another reading.
    fn casts_doubt(&self, role: Role, number: Number, inferred: Reading, conventions: &Conventions) -> bool {
        let Some(resource) = role.resource() else { return false };
        let disagrees = |unit| {
            conventions.read(number, Some(unit), resource).is_ok_and(|other| other.quantity != inferred.quantity)
        };
        let mut neighbours = self.columns.iter().filter(|(other, _)| other.resource() == Some(resource));
        self.columns.get(role).is_some_and(|column| column.has_unknown_unit)
            || neighbours.any(|(_, column)| column.unit.is_some_and(disagrees))
    }

    /// The field's current value and its recommendation, each with the role of the column that it came from.
    fn parse(&self, line: &'a Line, field: Field) -> [(Role, Result<Typed, String>); 2] {
        let (current, recommended) = (Role::Current(field), Role::Recommended(field));
        let (old, new) = self.cell(line, recommended, field.resource());
        let new = if old.is_none() && self.columns.needs_arrow(field) { new.map(|_| Typed::Blank) } else { new };
        let own = || {
            let (old, only) = self.cell(line, current, field.resource());
            (current, old.unwrap_or(only))
        };
        [old.map_or_else(own, |old| (recommended, old)), (recommended, new)]
    }

    /// What is before the cell's arrow, if it has one, and what is after it.
    fn cell(
        &self,
        line: &'a Line,
        role: Role,
        resource: Resource,
    ) -> (Option<Result<Typed, String>>, Result<Typed, String>) {
        let Some((column, value)) = self.columns.get(role).zip(self.value(line, role)) else {
            return (None, Ok(Typed::Blank));
        };
        let is_krr = self.columns.dialect == Dialect::Krr;
        let is_lone_number = matches!(value, Value::Number(_)) && column.part == Part::Whole && !is_krr;
        if is_lone_number || value.defect().is_some() {
            return (
                None,
                Typed::of_cell(value, resource).and_then(|typed| self.with_unit(typed, line, column, resource)),
            );
        }
        let text = value.text();
        // In `128Gi → 96`, the usual guess of Mi would be a thousand times too small.
        let has_gi = resource == Resource::Memory && self.unit(column, resource).is_none() && text.contains('G');
        let typed = |part| match Typed::of_text(part, resource)
            .and_then(|typed| self.with_unit(typed, line, column, resource))
        {
            Ok(Typed::Amount(_, None)) if has_gi => {
                Err("has no unit on one of its amounts; give each its own".to_owned())
            }
            typed => typed,
        };
        match if is_krr { compound::split_krr(&text) } else { compound::split(&text, column.part) } {
            Ok(Content::One(text)) => (None, typed(text)),
            // After an arrow, a dash or nothing at all may well mean that the value goes.
            Ok(Content::Change(old, new)) if new != "?" && old != new && typed(new) == Ok(Typed::Blank) => {
                (Some(typed(old)), Ok(Typed::Placeholder))
            }
            Ok(Content::Change(old, new)) => (Some(typed(old)), typed(new)),
            Err(complaint) => (None, Err(complaint)),
        }
    }

    /// Gives a bare amount the unit that the row has for it in another column.
    fn with_unit(&self, typed: Typed, line: &'a Line, column: Column, resource: Resource) -> Result<Typed, String> {
        let (Typed::Amount(number, None), Some(index)) = (typed, column.unit_column) else { return Ok(typed) };
        let unit = self.value_in(line, index).and_then(|unit| Unit::parse(&unit.text(), resource));
        let refusal = || format!("has no {} unit in column {}; fill it in", resource.name(), column_name(index));
        Ok(Typed::Amount(number, Some(unit.ok_or_else(refusal)?)))
    }

    pub(super) fn recommendation(
        &self,
        line: &'a Line,
        conventions: &Conventions,
        problems: &mut Vec<String>,
        notes: &mut Vec<String>,
    ) -> Recommendation {
        let mut wanted = Recommendation {
            coarse_memory: self.columns.dialect == Dialect::Krr,
            values_path: self.value(line, Role::ValuesPath).map(|value| value.shared_text()),
            ..Recommendation::default()
        };
        for field in Field::ALL.into_iter().filter(|field| self.reads(*field)) {
            let read = |role: Role, number, unit: Option<Unit>| -> Result<Reading, String> {
                let column_unit = self.columns.get(role).and_then(|column| self.unit(column, field.resource()));
                conventions.read(number, unit.or(column_unit), field.resource()).and_then(|reading| {
                    match reading.inferred && self.casts_doubt(role, number, reading, conventions) {
                        true => Err("has no unit, and the headers leave it in doubt; add it to the cell or its header"
                            .to_owned()),
                        false => Ok(reading),
                    }
                })
            };
            let role = Role::Recommended(field);
            if self.columns.get(role).is_none() {
                continue;
            }
            let [(current_role, current), (_, recommended)] = self.parse(line, field);
            let advice = || format!("write the {}, or keep to leave it alone, or unset to remove it", field.label());
            let target = match recommended {
                Ok(Typed::Keep | Typed::Blank) => continue,
                Ok(Typed::Unset) => Ok(None),
                Ok(Typed::Amount(number, unit)) => read(role, number, unit).map(Some),
                Ok(Typed::Zero) => Err(format!("is zero; {}", advice())),
                Ok(Typed::Placeholder) => Err(format!("could mean no change or no value; {}", advice())),
                Err(complaint) => Err(complaint),
            };
            match target {
                Ok(reading) => {
                    wanted.target.set(field, reading.map(|reading| reading.quantity));
                    if reading.is_some_and(|reading| reading.inferred) {
                        wanted.inferred_units.push((field, self.address(line, role)));
                    }
                }
                Err(complaint) => {
                    problems.push(self.problem(line, role, &complaint));
                    continue;
                }
            }
            let role = current_role;
            match current {
                Ok(Typed::Keep | Typed::Blank | Typed::Placeholder) => {}
                Ok(Typed::Unset | Typed::Zero) => wanted.current.set(field, None),
                Ok(Typed::Amount(number, unit)) => match read(role, number, unit).or_else(|refusal| {
                    // A live value may really be under the floor that a recommendation must clear.
                    unit.and_then(|unit| unit.measure_tiny(number)).ok_or(refusal)
                }) {
                    Ok(reading) => wanted.current.set(field, Some(reading.quantity)),
                    Err(complaint) => problems.push(self.problem(line, role, &complaint)),
                },
                Err(complaint) => problems.push(self.problem(line, role, &complaint)),
            }
        }
        for resource in Resource::ALL {
            let [request, limit] =
                [resource.request(), resource.limit()].map(|field| wanted.target.get(field).flatten());
            if let (Some(request), Some(limit)) = (request, limit)
                && limit < request
            {
                let complaint = format!("is a limit below its request of {request}; raise it or lower the request");
                problems.push(self.problem(line, Role::Recommended(resource.limit()), &complaint));
            }
            if wanted.coarse_memory
                && resource == Resource::Memory
                && request.max(limit).is_some_and(|most| most.whole() >= 10 * GI)
            {
                notes.push(
                    "KRR rounds memory from 10Gi to whole Gi in this format; its csv-raw and json formats are exact."
                        .into(),
                );
            }
        }
        // Both halves of a pair may have the same complaint.
        problems.dedup();
        wanted
    }
}
