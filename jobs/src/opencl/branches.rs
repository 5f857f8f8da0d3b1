//! Follows an owner's simple `#if`s, so that code which the compiler will skip is not mistaken for
//! the kernel. A condition that is not simple is taken to be possibly true.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

/// The prefixes of macros that a compiler, or idlegrid, may have defined.
const PREDEFINED: [&str; 9] = ["_", "cl_", "CL", "IG_", "FP_", "FLT_", "DBL_", "M_", "POCL"];

#[derive(Clone, Copy, PartialEq)]
enum Macro {
    /// It is defined. This holds its truth value in an `#if`, if that is known.
    Defined(Option<bool>),
    /// It was defined or undefined in a branch that may not be taken.
    Uncertain,
}

/// An open `#if`. In its fields, `None` means that only the compiler can tell.
struct Branch {
    is_taken: Option<bool>,
    was_any_taken: Option<bool>,
}

#[derive(Default)]
pub(crate) struct Branches {
    macros: HashMap<String, Macro>,
    open: Vec<Branch>,
}

impl Branches {
    pub fn new(params: &BTreeMap<String, Value>) -> Self {
        let truth = |value: &Value| value.as_bool().or(value.as_i64().map(|number| number != 0));
        let macros =
            params.iter().map(|(name, value)| (name.clone(), Macro::Defined(truth(value))));
        Self { macros: macros.collect(), open: Vec::new() }
    }

    /// Whether the compiler comes to this line.
    pub fn is_reached(&self) -> Option<bool> {
        self.open.iter().map(|branch| branch.is_taken).fold(Some(true), both)
    }

    /// Takes in a directive. Returns false if they nest deeper than any real source does.
    pub fn follow(&mut self, directive: &str, rest: &str) -> bool {
        let condition = match directive {
            "ifdef" => self.is_defined(rest),
            "ifndef" => not(self.is_defined(rest)),
            "if" | "elif" => self.evaluate(rest),
            _ => Some(true),
        };
        let (name, value) = rest.split_at(rest.find([' ', '\t', '(']).unwrap_or(rest.len()));
        match (directive, self.is_reached(), self.open.last_mut()) {
            ("if" | "ifdef" | "ifndef", ..) => {
                self.open.push(Branch { is_taken: condition, was_any_taken: condition });
            }
            ("elif" | "else", _, Some(branch)) => {
                branch.is_taken = both(not(branch.was_any_taken), condition);
                branch.was_any_taken = not(both(not(branch.was_any_taken), not(condition)));
            }
            ("endif", ..) => _ = self.open.pop(),
            ("define", Some(true), _) => {
                let truth = value.trim().parse::<i64>().ok().map(|number| number != 0);
                self.macros.insert(name.into(), Macro::Defined(truth));
            }
            ("undef", Some(true), _) => _ = self.macros.remove(name),
            ("define" | "undef", None, _) => {
                self.macros.insert(name.into(), Macro::Uncertain);
            }
            _ => {}
        }
        self.open.len() <= 256
    }

    fn is_defined(&self, name: &str) -> Option<bool> {
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match self.macros.get(name) {
            Some(Macro::Defined(_)) => Some(true),
            None if is_name && !PREDEFINED.iter().any(|start| name.starts_with(start)) => {
                Some(false)
            }
            _ => None,
        }
    }

    fn evaluate(&self, condition: &str) -> Option<bool> {
        let (term, is_negated) =
            condition.strip_prefix('!').map_or((condition, false), |term| (term.trim(), true));
        let truth = match (term.parse::<i64>(), term.strip_prefix("defined"), self.macros.get(term))
        {
            (Ok(number), ..) => Some(number != 0),
            (_, Some(name), _) => self.is_defined(name.trim_matches(['(', ')', ' '])),
            (.., Some(Macro::Defined(truth))) => *truth,
            _ => self
                .is_defined(term)
                .filter(|_| term != "true" && !term.starts_with(char::is_numeric)),
        };
        truth.map(|truth| truth != is_negated)
    }
}

fn not(truth: Option<bool>) -> Option<bool> {
    truth.map(|truth| !truth)
}

fn both(a: Option<bool>, b: Option<bool>) -> Option<bool> {
    if a == Some(false) || b == Some(false) { Some(false) } else { a.and(b) }
}
