//! Reads the parameters of an owner's `iteration`, so that a mismatch is named with no compiler.
//!
//! Whatever macros hide is accepted here, and left to the compiler.

use std::collections::HashMap;

use idlegrid_common::Scalar;

/// Splits code into identifiers and punctuation. Only the line end of a directive is kept as a token.
pub(crate) fn tokens(code: &str) -> Vec<&str> {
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
pub(crate) fn uses_doubles(tokens: &[&str]) -> bool {
    tokens.iter().any(|token| {
        let name = ["convert_", "as_", "ig_uniform_", "ig_normal_"]
            .into_iter()
            .find_map(|prefix| token.strip_prefix(prefix));
        name.is_some_and(|name| name.starts_with("double"))
            || token.trim_end_matches(|c: char| c.is_ascii_digit()) == "double"
    })
}

/// The first use of an OpenCL work-item or work-group function, such as `get_global_id` or `barrier`.
pub(crate) fn work_group_word<'a>(tokens: &[&'a str]) -> Option<&'a str> {
    const CALLS: [&str; 5] =
        ["get_global_id", "get_global_size", "get_local_id", "get_group_id", "barrier"];
    let is_defined = |name| {
        tokens.windows(3).any(|it| it[1] == name && it[2] == "(" && numbers(&it[..1]).is_some())
    };
    // A file may also have a kernel of its own, for another program. That is never run here.
    let mut depth = 0_usize;
    let mut is_in_kernel = false;
    for pair in tokens.windows(2) {
        match pair[0] {
            "__kernel" | "kernel" if depth == 0 && matches!(pair[1], "void" | "__attribute__") => {
                is_in_kernel = true
            }
            "{" => depth += 1,
            "}" | ";" => {
                depth = depth.saturating_sub(usize::from(pair[0] == "}"));
                is_in_kernel &= depth > 0;
            }
            name if !is_in_kernel
                && pair[1] == "("
                && CALLS.contains(&name)
                && !is_defined(name) =>
            {
                return Some(name);
            }
            _ => {}
        }
    }
    None
}

/// One parameter.
#[derive(Debug, Default)]
pub(crate) struct Parameter {
    /// As it is written, give or take spaces.
    pub text: String,
    /// Its type of number and how many make a vector; `None` if some word is not understood.
    pub numbers: Option<(Scalar, u64)>,
    /// Whether it is of a struct, and the types of those of its fields that are understood.
    pub is_struct: bool,
    pub fields: Vec<Scalar>,
    pub is_pointer: bool,
    pub is_global: bool,
    pub is_const: bool,
}

/// The parameters of each definition of `iteration`; there may be several under `#if`. `None`
/// stands for one that is too deep in macros to be read.
pub(crate) fn definitions(tokens: &[&str]) -> Vec<Option<Vec<Parameter>>> {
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
                let read =
                    |words| (!is_one_macro(words)).then(|| parameter(words, &aliases, tokens));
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

fn parameter(
    words: &[&str],
    aliases: &HashMap<&str, Option<&[&str]>>,
    tokens: &[&str],
) -> Parameter {
    let text = words.join(" ").replace("* ", "*").replace(" [ ", "[").replace(" ]", "]");
    let mut parameter = Parameter { text, ..Parameter::default() };
    let declared = words.split(|&word| word == "[").next().unwrap_or_default();
    parameter.is_pointer = declared.len() < words.len();
    let without_name = &declared[..declared.len().saturating_sub(1)];
    let expanded = without_name.iter().flat_map(|word| {
        aliases.get(word).copied().flatten().unwrap_or(std::slice::from_ref(word))
    });
    let mut type_words = Vec::new();
    let mut is_past_star = false;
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
    if parameter.is_struct {
        let body =
            without_name.iter().find_map(|name| struct_body(tokens, name)).unwrap_or_default();
        let type_of = |field: &[&str]| {
            let end =
                field.iter().position(|word| [",", "["].contains(word)).unwrap_or(field.len());
            Some(self::parameter(&field[..end], aliases, &[]).numbers?.0)
        };
        parameter.fields = body.split(|&word| word == ";").filter_map(type_of).collect();
    }
    parameter.numbers = numbers(&type_words);
    parameter
}

/// What is between the braces of the struct that has this tag, or this name by a `typedef`.
fn struct_body<'a>(tokens: &'a [&'a str], name: &str) -> Option<&'a [&'a str]> {
    let start = tokens.windows(3).position(|words| words == ["struct", name, "{"]).map(|at| at + 3);
    let start = start.or_else(|| {
        let end = tokens.windows(3).position(|words| words == ["}", name, ";"])?;
        Some(tokens[..end].iter().rposition(|&word| word == "{")? + 1)
    })?;
    tokens[start..].split(|&word| word == "}").next()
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
