//! Which columns hold someone's approval of a row, and which of their cells say yes.

use std::borrow::Cow;

use super::grid::Value;
use super::titles::{resource_named, split_words};
use crate::model::words;

const APPROVAL_WORDS: &str = "approved approve approval approvals signoff signedoff authorized authorised genehmigt \
    genehmigung freigabe freigegeben approuvé approbation aprobado aprobación aprovado approvato goedgekeurd 承認 批准";
/// Whole headers, without spacing or fillers. Within a longer header these words mean too many other things.
const PLAIN_TITLES: &str = "apply toapply oktoapply okaytoapply readytoapply applychange applychanges \
    applyrecommendation accept accepted acceptrecommendation goahead gogo lgtm";
const VAGUE_TITLES: &str = "ok okay go confirm confirmed agree agreed proceed";
const STATUS_TITLES: &str = "status state decision review reviewstatus reviewresult";
const DECISIONS: &str = "approved approve notapproved rejected reject accept declined decline";
const FILLERS: &str = "is status state flag decision y n yes no true false or x 0 1";
/// These make it a column about an approval, or about the lack of one.
const OTHER_SUBJECTS: &str = "date time timestamp at on when until expiry expires due deadline last who name email \
    comment comments note notes reason id ticket link url number ref reference required requires require needed \
    needs need requested pending awaiting not auto am von durch datum par por fecha";

const YES: &str = "yes y true 1 ok okay approved approve accepted accept agreed confirmed apply go goahead lgtm \
    signedoff signed-off checked ticked [x] ja j wahr genehmigt freigegeben oui vrai approuvé si sí sì verdadero aprobado sim \
    verdadeiro aprovado vero approvato waar goedgekeurd tak да はい 是 承認 批准";
const NO: &str = "no n false rejected declined denied notapproved pending unchecked [] nein falsch non faux ☐ ✗ ✘ ❌";
const TICKS: [char; 7] = ['✓', '✔', '☑', '✅', '√', '🗹', '👍'];

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// In lower case, without spacing, closing punctuation or the mark that makes a symbol an emoji.
fn simplify(text: &str) -> String {
    let letters = text.trim_end_matches(['.', '!']).chars();
    letters.filter(|letter| !letter.is_whitespace() && *letter != '\u{fe0f}').collect::<String>().to_lowercase()
}

/// Where the header alone leaves it open, as `Approved by SRE` does, the cells under it decide.
pub fn is_approval_column<'a>(title: &str, mut cells: impl Iterator<Item = Cow<'a, str>>) -> bool {
    let spaced = split_words(title).join(" ").to_lowercase().replace("sign off", "signoff");
    let spaced = spaced.replace("signed off", "signedoff");
    // What follows "see" is a pointer, as in `Approved (see notes)`.
    let words: Vec<&str> =
        spaced.split(' ').take_while(|word| *word != "see").filter(|word| !is_in(FILLERS, word)).collect();
    // A bare 1 is as likely a number of cores.
    let is_answer = |cell: Cow<str>| cell != "1" && (says_yes(&cell) || is_x(&cell) || is_in(NO, &simplify(&cell)));
    if is_in(STATUS_TITLES, &spaced.replace(' ', "")) {
        let is_decision = |cell: &str| is_in(DECISIONS, cell) || spaced == "decision" && is_in("yes no y n", cell);
        return cells.any(|cell| is_decision(&simplify(&cell)));
    }
    let Some(place) = words.iter().position(|word| is_in(APPROVAL_WORDS, word)) else {
        let is_vague = is_in(VAGUE_TITLES, &words.concat()) || words.last().is_some_and(|word| is_in("ok okay", word));
        return is_in(PLAIN_TITLES, &words.concat()) || is_vague && cells.any(is_answer);
    };
    if words.iter().any(|word| is_in(OTHER_SUBJECTS, word)) || words.last() == Some(&"by") {
        return false;
    }
    let is_certain = place + 1 == words.len() && words.iter().all(|word| resource_named(word).is_none());
    is_certain || cells.any(is_answer)
}

/// A yes with anything else beside it, such as `yes, after the sale`, is for a person to read.
fn says_yes(text: &str) -> bool {
    let simple = simplify(text);
    let rest = simple.trim_matches(TICKS);
    // A tick and a ticked box in the Wingdings font.
    is_in(YES, rest) || rest.is_empty() && !simple.is_empty() || matches!(text, "ü" | "þ")
}

fn is_x(text: &str) -> bool {
    matches!(text, "x" | "X" | "☒")
}

pub struct ApprovalColumn {
    pub index: u32,
    pub title: String,
    /// An x marks a row as chosen, except among ticks, where it is a cross.
    has_ticks: bool,
}

impl ApprovalColumn {
    pub fn new<'a>(index: u32, title: String, mut cells: impl Iterator<Item = Cow<'a, str>>) -> Self {
        Self { index, title, has_ticks: cells.any(|cell| cell.contains(TICKS)) }
    }

    /// What keeps the cell from being a yes.
    pub fn objection(&self, cell: Option<&Value>) -> Option<String> {
        let Some(text) = cell.map(Value::text) else { return Some("is empty".to_owned()) };
        match is_x(&text) {
            true => self.has_ticks.then(|| format!("says \"{text}\", which among ticks is a cross")),
            false => (!says_yes(&text)).then(|| format!("says \"{}\"", words::shorten(&text, 40))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cells(list: &str) -> impl Iterator<Item = Cow<'_, str>> {
        list.split_terminator('|').map(Cow::from)
    }

    #[test]
    fn an_approval_column_is_told_from_its_look_alikes() {
        let certain = "Approved|APPROVED?|Approval|Approve (Y/N)|isApproved|approval_status|SRE Approved|Sign-off|\
            Owner signed off|Apply?|OK to apply|Accepted|Go/No-Go|Freigabe|Approved (yes/no)";
        for title in cells(certain) {
            assert!(is_approval_column(&title, cells("")), "{title}");
        }
        let never = "Approved by|Approver|Approval date|Date approved|Approved on|Approval notes|Approval required|\
            Needs approval|Not approved|Unapproved|Auto-approve|Application|Applied|Apply order|Status|Reason|";
        for title in cells(never) {
            assert!(!is_approval_column(&title, cells("Yes|No")), "{title}");
        }
        for (title, column, expected) in [
            ("Approved by SRE", "Yes|ask Kim", true),
            ("Approved by SRE", "Kim|Ola", false),
            ("Approved for prod", "No", true),
            ("Approved CPU", "1|250m", false),
            ("Memory approved", "512Mi", false),
            ("OK?", "✓", true),
            ("Owner OK", "Yes|No", true),
            ("Approved (Y/N) - see notes", "Y|N", true),
            ("Decision", "Approve|Reject", true),
            ("Decision", "Accept|Decline", true),
            ("Decision", "Yes|No", true),
            ("Decision", "shrink|grow", false),
            ("Confirmed", "2027-01-01", false),
            ("Status", "Approved|Open", true),
            ("Status", "OK|APPLIED|SKIPPED", false),
        ] {
            assert_eq!(is_approval_column(title, cells(column)), expected, "{title}: {column}");
        }
    }

    #[test]
    fn only_a_plain_yes_approves() {
        let column = ApprovalColumn::new(0, String::new(), cells(""));
        for text in cells("Yes| yes |Y|TRUE|1|x|OK|Approved.|✓|✔️|☑|✅ Yes|[x]|Ja|WAHR|Sí|signed off") {
            assert_eq!(column.objection(Some(&text.as_ref().into())), None, "{text}");
        }
        for text in cells("No|N|FALSE|0|-|.|?|yes?|Yes, after the sale|Not approved|Pending|☐|❌|[ ]|✅ no|10|-1|Kim")
        {
            assert_eq!(column.objection(Some(&text.as_ref().into())), Some(format!("says \"{text}\"")));
        }
        let among_ticks = ApprovalColumn::new(0, String::new(), cells("✓|x"));
        assert!(among_ticks.objection(Some(&"x".into())).is_some_and(|why| why.contains("a cross")));
    }
}
