//! The terminal that a person started us from, wherever the standard streams have been sent.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Write};

use console::Term;

#[derive(Clone, Copy, Debug)]
struct Surroundings {
    stderr_is_terminal: bool,
    /// We are the job that the controlling terminal's keyboard goes to.
    is_in_foreground: bool,
    /// Some CI runners give their steps a terminal that nobody watches.
    is_ci: bool,
}

impl Surroundings {
    fn has_person(self) -> bool {
        self.stderr_is_terminal || self.is_in_foreground && !self.is_ci
    }
}

fn open() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/tty")
}

pub fn has_person() -> bool {
    let foreground = open().ok().and_then(|terminal| rustix::termios::tcgetpgrp(terminal).ok());
    let surroundings = Surroundings {
        stderr_is_terminal: io::stderr().is_terminal(),
        is_in_foreground: foreground == Some(rustix::process::getpgrp()),
        is_ci: std::env::var("CI").is_ok_and(|value| !matches!(value.to_lowercase().as_str(), "" | "0" | "false")),
    };
    surroundings.has_person()
}

/// For its width and colours.
pub fn screen() -> io::Result<Term> {
    Ok(Term::read_write_pair(open()?, open()?))
}

/// Blocks until a line is typed.
pub fn ask(question: &[u8]) -> io::Result<String> {
    let (mut terminal, mut answer) = (open()?, String::new());
    terminal.write_all(question)?;
    io::BufReader::new(terminal).read_line(&mut answer).map(|_| answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_person_is_at_the_terminal_whatever_is_redirected() {
        for (case, stderr_is_terminal, is_in_foreground, is_ci, expected) in [
            ("typed at a shell", true, true, false, true),
            ("piped to tee", false, true, false, true),
            ("a Job, cron or nohup", false, false, false, false),
            ("a CI step with a terminal, piped to tee", false, true, true, false),
            ("a shell with CI set", true, true, true, true),
        ] {
            assert_eq!(Surroundings { stderr_is_terminal, is_in_foreground, is_ci }.has_person(), expected, "{case}");
        }
    }
}
