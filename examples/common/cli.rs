//! Reading the command line, and ending with one line if something is wrong.

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{Command, Parser};

use super::Result;
use super::advice::{self, Wording};

/// What a program adds to its flags.
pub trait Program: Parser {
    /// Its own words for the library's.
    const WORDING: Wording = &[];
    /// The program whose command lines it takes.
    const MODEL: &str = "";
    /// The flags of that program which it lacks, separated by spaces. Two names of one flag are joined by `/`.
    const LACKS: &str = "";
}

/// Parses the command line and runs `program`. The status is 2 for a bad flag, 1 for any other failure.
pub fn main<O: Program>(program: impl FnOnce(O) -> Result<()>) -> ExitCode {
    let (message, status) = match parse().map(program) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(failure)) => (format!("error: {}", advice::reword(&failure.to_string(), O::WORDING)), 1),
        Err(usage) => (format!("error: {usage} (see --help)"), 2),
    };
    eprintln!("{}", message.replace(|c: char| c.is_control() && c != '\n', "?"));
    ExitCode::from(status)
}

fn parse<O: Program>() -> Result<O, String> {
    let mut command = O::command();
    command.build();
    let flags = long_flags(&command);
    let lacking = O::LACKS.split([' ', '/']).filter_map(|name| name.strip_prefix("--"));
    let lacking: Vec<_> = lacking.map(|name| (name, name)).collect();
    let mut words: Vec<OsString> = env::args_os().collect();
    for word in words.iter_mut().skip(1).take_while(|word| *word != "--") {
        let Some(text) = word.to_str().and_then(|text| text.strip_prefix("--")) else { continue };
        let (typed, value) = text.split_at(text.find('=').unwrap_or(text.len()));
        *word = format!("--{}{value}", full_name(typed, [&flags, &lacking])?).into();
    }
    O::try_parse_from(words).map_err(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        let unknown =
            error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument);
        let unknown = unknown.map(ToString::to_string);
        if let Some(flag) =
            O::LACKS.split(' ').find(|flag| flag.split('/').any(|name| Some(name) == unknown.as_deref()))
        {
            return format!("{}'s {flag} is not supported", O::MODEL);
        }
        let text = error.to_string();
        let first_paragraph = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
        first_paragraph.map(str::trim).collect::<Vec<_>>().join(" ")
    })
}

/// Each long name and alias, with the name of its flag.
fn long_flags(command: &Command) -> Vec<(&str, &str)> {
    let mut flags: Vec<_> = command.get_subcommands().flat_map(long_flags).collect();
    for (flag, long) in command.get_arguments().filter_map(|flag| Some((flag, flag.get_long()?))) {
        flags.extend(flag.get_all_aliases().into_iter().flatten().chain([long]).map(|name| (name, long)));
    }
    flags
}

/// The flag that `typed` is, or is the start of, in either case and with `-` or `_`. clap's own abbreviations know
/// neither, and call an ambiguous one unexpected.
///
/// `flags` are those that the program has, then those that it lacks. The latter make no abbreviation of the former
/// ambiguous, since older versions of its model did not have them all.
fn full_name<'a>(typed: &'a str, flags: [&[(&'a str, &'a str)]; 2]) -> Result<&'a str, String> {
    let fold = |name: &str| name.to_ascii_lowercase().replace('_', "-");
    let closest_first: [&dyn Fn(&str) -> bool; 3] =
        [&|name| fold(name) == fold(typed), &|name| name.starts_with(typed), &|name| {
            fold(name).starts_with(&fold(typed))
        }];
    for (fits, flags) in closest_first.into_iter().flat_map(|fits| flags.map(|flags| (fits, flags))) {
        let mut found: Vec<_> = flags.iter().filter(|(name, _)| fits(name)).map(|&(_, long)| long).collect();
        found.sort_unstable();
        found.dedup();
        match found[..] {
            [] => {}
            [only] => return Ok(only),
            _ => return Err(format!("--{typed} is ambiguous: it could be --{}", found.join(", --"))),
        }
    }
    Ok(typed)
}
