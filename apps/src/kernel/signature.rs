//! Reads the parameters of an owner's `iteration`, so that a mismatch is named with no compiler.
//!
//! What macros hide is given the benefit of the doubt here, and the compiler then has the last word.

use std::collections::HashMap;

use idlegrid_common::Scalar;

/// Names and marks. A directive ends in a "\n", and other lines in nothing.
pub(super) fn tokens(code: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    for line in code.lines() {
        let mut rest = line.trim_start();
        let is_directive = rest.starts_with('#');
        while let Some(first) = rest.chars().next() {
            let word = rest.find(|c| !is_word(c)).unwrap_or(rest.len());
            let (token, after) = rest.split_at(word.max(first.len_utf8()));
            tokens.push(token);
            rest = after.trim_start();
        }
        tokens.extend(is_directive.then_some("\n"));
    }
    tokens
}

/// Whether the source names any type or function of doubles.
pub(super) fn uses_doubles(tokens: &[&str]) -> bool {
    tokens.iter().any(|token| {
        let name = ["convert_", "as_", "ig_uniform_", "ig_normal_"]
            .into_iter()
            .find_map(|prefix| token.strip_prefix(prefix));
        name.is_some_and(|name| name.starts_with("double"))
            || token.trim_end_matches(|c: char| c.is_ascii_digit()) == "double"
    })
}

/// One parameter.
#[derive(Debug, Default)]
pub(super) struct Parameter {
    /// As it is written, give or take spaces.
    pub text: String,
    /// Its type of number and how many make a vector; `None` if some word is not understood.
    pub numbers: Option<(Scalar, u64)>,
    /// Whether it is of a struct, which may stand for a row of any type.
    pub is_struct: bool,
    pub is_pointer: bool,
    pub is_global: bool,
    pub is_const: bool,
}

/// The parameters of each definition of `iteration`; there may be several under `#if`. `None`
/// stands for one that is too deep in macros to be read.
pub(super) fn definitions(tokens: &[&str]) -> Vec<Option<Vec<Parameter>>> {
    let aliases = aliases(tokens);
    let mut found = Vec::new();
    let mut rest = tokens;
    while let Some(at) = rest.windows(2).position(|pair| pair == ["iteration", "("]) {
        rest = &rest[at + 2..];
        let end = rest.iter().position(|&token| matches!(token, "(" | ")" | "#"));
        match end.map(|end| rest.split_at(end)) {
            Some((_, [")", ";", ..])) => {}
            Some((list, [")", "{", ..])) => {
                let is_one_macro = |words: &[&str]| matches!(words, [word] if *word != "void");
                let list = list.split(|&token| token == ",").filter(|words| words != &["void"]);
                let read = |words| (!is_one_macro(words)).then(|| parameter(words, &aliases));
                found.push(list.filter(|words| !words.is_empty()).map(read).collect());
            }
            _ => found.push(None),
        }
    }
    found
}

/// What simple `typedef`s and `#define`s stand for. A name that is defined twice stands for nothing.
fn aliases<'a>(tokens: &'a [&'a str]) -> HashMap<&'a str, Option<&'a [&'a str]>> {
    const LONGEST: usize = 8;
    let mut aliases = HashMap::new();
    for (at, &token) in tokens.iter().enumerate() {
        let until = |mark| {
            let rest = &tokens[at + 1..];
            Some(&rest[..rest.iter().take(LONGEST).position(|&token| token == mark)?])
        };
        let alias = match token {
            "typedef" => {
                until(";").filter(|words| !words.contains(&"{")).and_then(<[_]>::split_last)
            }
            "}" => {
                until(";").filter(|name| name.len() == 1).map(|name| (&name[0], &["struct"][..]))
            }
            "define" => until("\n").and_then(<[_]>::split_first),
            _ => None,
        };
        if let Some((&name, meaning)) = alias {
            aliases.entry(name).and_modify(|known| *known = None).or_insert(Some(meaning));
        }
    }
    aliases
}

fn parameter(words: &[&str], aliases: &HashMap<&str, Option<&[&str]>>) -> Parameter {
    let text = words.join(" ").replace("* ", "*").replace(" [ ", "[").replace(" ]", "]");
    let mut parameter = Parameter { text, ..Parameter::default() };
    let declared = words.split(|&word| word == "[").next().unwrap_or_default();
    parameter.is_pointer = declared.len() < words.len();
    let without_name = &declared[..declared.len().saturating_sub(1)];
    let expanded = without_name.iter().flat_map(|word| {
        aliases.get(word).copied().flatten().unwrap_or(std::slice::from_ref(word))
    });
    let (mut type_words, mut is_past_star) = (Vec::new(), false);
    for &word in expanded {
        match word.trim_matches('_') {
            "*" => (parameter.is_pointer, is_past_star) = (true, true),
            "global" => parameter.is_global = true,
            "const" => parameter.is_const |= !is_past_star,
            "constant" | "local" | "private" | "restrict" | "volatile" | "signed" => {}
            _ => type_words.push(word),
        }
    }
    parameter.is_struct = type_words.contains(&"struct");
    parameter.numbers = numbers(&type_words);
    parameter
}

fn numbers(words: &[&str]) -> Option<(Scalar, u64)> {
    let name = match words {
        ["unsigned"] => "uint".to_owned(),
        ["size_t"] => "ulong".to_owned(),
        ["unsigned", name] | ["unsigned", name, "int"] => format!("u{name}"),
        [name] | [name @ ("long" | "short"), "int"] => (*name).to_owned(),
        _ => return None,
    };
    let base = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let scalar = Scalar::ALL.into_iter().find(|scalar| scalar.c_name() == base)?;
    match &name[base.len()..] {
        "" => Some((scalar, 1)),
        width @ ("2" | "3" | "4" | "8" | "16") => Some((scalar, width.parse().ok()?)),
        _ => None,
    }
}
