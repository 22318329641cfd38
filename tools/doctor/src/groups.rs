//! Gathers the findings that say the same about different ports, adapters or nodes.

use std::collections::BTreeSet;

use safe_rdma::host::{Adapter, Code, Finding, printable};

pub struct Group<'a> {
    pub first: &'a Finding,
    /// Each further subject, with the words that its finding has in place of the first one's.
    pub others: Vec<String>,
}

pub fn group<'a>(adapters: &[Adapter], findings: &'a [Finding]) -> Vec<Group<'a>> {
    let interfaces = adapters.iter().flat_map(|adapter| &adapter.ports).flat_map(|port| &port.interfaces);
    let names = adapters.iter().map(|adapter| &adapter.name).chain(interfaces.map(|one| &one.name));
    let names: BTreeSet<_> = names.map(|name| printable(name)).collect();
    let mut groups = Vec::<Group>::new();
    for finding in findings {
        match groups.iter_mut().find_map(|group| Some((likewise(group.first, finding, &names)?, group))) {
            Some((other, group)) => group.others.push(other),
            None => groups.push(Group { first: finding, others: Vec::new() }),
        }
    }
    groups
}

/// How to list `other` under `first`, if they differ only in names, and in the numbers of their commands.
fn likewise(first: &Finding, other: &Finding, names: &BTreeSet<String>) -> Option<String> {
    if (first.code, first.severity) != (other.code, other.severity) || first.subject == other.subject {
        return None;
    }
    let is_name = |word: &str| names.contains(word);
    let is_detail = |word: &str| word.split('/').any(is_name) || word.contains(|c: char| c.is_ascii_digit());
    // No two ports have the same counts.
    let is_count = |word: &str| first.code == Code::LinkErrors && word.contains('=');
    let in_message = changed_words(&first.message, &other.message, |word| is_name(word) || is_count(word))?;
    let in_fix = changed_words(&first.fix, &other.fix, is_detail)?;
    let mut details = Vec::new();
    for word in in_message.into_iter().chain(in_fix) {
        let mut said = other.subject.split(' ').chain(details.iter().copied());
        if !said.any(|known| known == word || (is_name(known) && word.split('/').any(|part| part == known))) {
            details.push(word);
        }
    }
    let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) };
    Some(format!("{}{details}", other.subject))
}

/// The words of `new` that are not those of `old`, if only words that `may_change` did.
fn changed_words<'a>(old: &'a str, new: &'a str, may_change: impl Fn(&str) -> bool) -> Option<Vec<&'a str>> {
    let words =
        |text: &'a str| text.split(' ').map(|word| word.trim_matches(['`', '\'', ',', ';', ':', '(', ')']));
    let changed = || words(old).zip(words(new)).filter(|(old, new)| old != new);
    (words(old).count() == words(new).count()
        && changed().all(|(old, new)| may_change(old) && may_change(new)))
    .then(|| changed().map(|(_, new)| new).collect())
}
