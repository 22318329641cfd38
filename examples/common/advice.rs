//! The library's errors advise a programmer. This keeps what serves someone at a command line.

/// Phrases of the library, each with a program's words for it.
pub type Wording = &'static [(&'static str, &'static str)];

/// For every program, after its own.
const PLAIN: Wording = &[("`message_size`", "message size"), ("`max_parked`", "their limit")];
/// Advice that only a programmer can follow, though it names no item.
const FOR_PROGRAMMERS: [&str; 6] = [
    "of your own",
    "by endpoint",
    "share a completion queue",
    "post receive",
    "must keep the memory",
    "the listener,",
];
/// The commands that the library names without an argument.
const COMMANDS: [&str; 1] = ["opainfo"];
const SEPARATORS: [&str; 4] = ["; ", ": ", ", or ", ", and "];

/// Puts `message` in a program's `wording`, and drops each clause of its help that still needs the Rust API.
pub fn reword(message: &str, wording: Wording) -> String {
    let message =
        wording.iter().chain(PLAIN).fold(message.to_owned(), |text, (from, to)| text.replace(from, to));
    let Some((cause, help)) = message.split_once("\nhelp: ") else { return message };
    let mut kept = clauses(help).into_iter().filter(|(_, clause)| !needs_the_api(clause));
    match kept.next() {
        Some((_, first)) => {
            kept.fold(format!("{cause}\nhelp: {first}"), |text, (before, clause)| text + before + clause)
        }
        None => cause.into(),
    }
}

/// Each clause, after the separator that precedes it. Nothing between backticks is split.
fn clauses(text: &str) -> Vec<(&str, &str)> {
    let (mut clauses, mut before, mut start, mut quoted) = (Vec::new(), "", 0, false);
    for (at, character) in text.char_indices() {
        quoted ^= character == '`';
        if let Some(separator) = SEPARATORS.into_iter().find(|next| !quoted && text[at..].starts_with(next)) {
            clauses.push((before, &text[start..at]));
            (before, start) = (separator, at + separator.len());
        }
    }
    clauses.push((before, &text[start..]));
    clauses
}

/// Between backticks the library has commands, files and Rust. Rust is one word of these characters.
fn needs_the_api(clause: &str) -> bool {
    let is_rust = |code: &str| {
        !COMMANDS.contains(&code) && code.chars().all(|c| c.is_ascii_alphanumeric() || "_:()".contains(c))
    };
    clause.split('`').skip(1).step_by(2).any(is_rust)
        || FOR_PROGRAMMERS.iter().any(|phrase| clause.contains(phrase))
}
