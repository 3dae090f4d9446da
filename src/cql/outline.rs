//! What a statement's text says, without its table's schema.

use super::Reason;
use super::lex::{Kind, Lexer, Token, spell, split};
use super::relation::{Relation, Term, Test, bracketed, commas, names_in};

/// Longer text is sent as written: its cost is in its size, not in its round trip.
pub(super) const MAX_TEXT_BYTES: usize = 64 << 10;

/// Functions of one row that give the same answer each time. Any other might be an aggregate.
const STEADY_FUNCTIONS: &[&str] = &[
    "writetime",
    "maxwritetime",
    "ttl",
    "token",
    "cast",
    "tojson",
    "to_json",
    "todate",
    "to_date",
    "totimestamp",
    "to_timestamp",
    "tounixtimestamp",
    "to_unix_timestamp",
    "mintimeuuid",
    "min_timeuuid",
    "maxtimeuuid",
    "max_timeuuid",
];
const AGGREGATES: &[&str] = &["count", "min", "max", "sum", "avg"];
/// Keywords that a bracket may follow without making a call.
const BEFORE_BRACKET: &[&str] = &["select", "where", "and", "in", "values"];
const CLAUSE_KEYWORDS: &[&str] = &[
    "from", "set", "using", "where", "if", "order", "limit", "allow",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Select,
    Insert,
    Update,
    Delete,
    /// `BEGIN BATCH`.
    Batch,
    /// DDL and the like, which is not worth preparing.
    Other,
}

impl Verb {
    pub(crate) fn of(text: &str) -> Self {
        let verbs = [
            ("select", Self::Select),
            ("insert", Self::Insert),
            ("update", Self::Update),
            ("delete", Self::Delete),
            ("begin", Self::Batch),
        ];
        let first = Lexer::new(text).next();
        let found = first.and_then(|first| verbs.into_iter().find(|(word, _)| first.is(word)));
        found.map_or(Self::Other, |(_, verb)| verb)
    }
}

/// A selector, an assignment, an inserted value or a deleted column.
#[derive(Debug)]
pub(super) struct Item {
    pub(super) column: Option<String>,
    pub(super) text: String,
    /// Whether it is one token: a bare column, a star or a plain value.
    pub(super) is_bare: bool,
    /// The marker that it sets a whole column to, if that is all it does.
    pub(super) marker: Option<usize>,
    /// The marker that ends it, if it is no longer than `c = c + ?`.
    pub(super) amount: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct Outline {
    pub(crate) verb: Verb,
    pub(crate) keyspace: Option<String>,
    pub(crate) table: Option<String>,
    pub(super) is_conditional: bool,
    /// Whether it calls a function that may answer differently each time.
    pub(super) is_volatile: bool,
    pub(super) markers: usize,
    pub(super) items: Vec<Item>,
    /// The `WHERE` clause, or the columns of an `INSERT`.
    pub(super) relations: Vec<Relation>,
    pub(super) order_by: Option<String>,
    /// `LIMIT` and `PER PARTITION LIMIT`, which are the same within one partition.
    pub(super) limits: Vec<Term>,
    /// The first thing found that keeps it from sharing a request.
    pub(super) obstacle: Option<Reason>,
}

impl Outline {
    pub(crate) fn of(text: &str) -> Self {
        let mut outline = Self {
            verb: Verb::of(text),
            keyspace: None,
            table: None,
            is_conditional: false,
            is_volatile: false,
            markers: 0,
            items: Vec::new(),
            relations: Vec::new(),
            order_by: None,
            limits: Vec::new(),
            obstacle: None,
        };
        let mut tokens = Vec::new();
        for token in Lexer::new(text).filter(|token| !token.is_symbol(';')) {
            outline.is_conditional |= token.is("if");
            outline.markers += usize::from(token.marker().is_some());
            if tokens.len() < MAX_TEXT_BYTES {
                tokens.push(token);
            }
        }
        if matches!(outline.verb, Verb::Batch | Verb::Other) {
            outline.meet(Reason::Kind);
            return outline;
        }
        if text.len() > MAX_TEXT_BYTES {
            outline.meet(Reason::TooLong);
        }
        for clause in clauses(&tokens) {
            if outline.read_clause(clause).is_none() {
                outline.meet(Reason::Unrecognised);
            }
        }
        if text.len() > MAX_TEXT_BYTES {
            // The tokens may have been cut short, so they prove nothing but the table.
            outline.relations.clear();
            outline.is_volatile = true;
        }
        outline
    }

    /// The term that `column` equals, if that is all that is said of it.
    pub(super) fn equality(&self, column: &str) -> Option<&Term> {
        let mut about = self
            .relations
            .iter()
            .filter(|r| r.columns.iter().any(|c| c == column));
        match (about.next()?, about.next()) {
            (
                Relation {
                    test: Test::Equals(term),
                    ..
                },
                None,
            ) => Some(term),
            _ => None,
        }
    }

    /// Whether it has an `IN` of its own.
    pub(super) fn has_list(&self) -> bool {
        self.relations
            .iter()
            .any(|relation| relation.test == Test::Among)
    }

    /// Whether it may sort several partitions, which Cassandra refuses to page.
    pub(crate) fn sorts_a_list(&self) -> bool {
        self.order_by.is_some() && self.has_list()
    }

    fn meet(&mut self, obstacle: Reason) {
        self.obstacle.get_or_insert(obstacle);
    }

    fn read_clause(&mut self, clause: &[Token]) -> Option<()> {
        let (keyword, body) = clause.split_first()?;
        match keyword.name()?.as_str() {
            "select" => self.read_selectors(body),
            "insert" => self.read_insert(body.get(1..)?)?,
            "update" | "from" => self
                .read_table(body)
                .filter(|rest| rest.is_empty())
                .map(drop)?,
            "delete" | "set" if self.verb != Verb::Select => self.read_items(body),
            "where" => self.read_relations(body)?,
            "using" if self.verb != Verb::Select => {
                self.read_calls(body);
                let mut options = split(body, |token| token.is("and"));
                options
                    .all(|option| option[0].is_any(&["ttl", "timestamp"]))
                    .then_some(())?;
            }
            "order"
                if !body.iter().any(|token| {
                    token.is("ann") || token.depth > 0 || token.marker().is_some()
                }) =>
            {
                self.order_by = Some(spell(body.get(1..)?));
            }
            "limit" => self.limits.push(Term::of(body)),
            "per" if body.len() == 1 => {}
            "if" => self.meet(Reason::Conditional),
            "group" => self.meet(Reason::Aggregate),
            "allow" => self.meet(Reason::Filtering),
            _ => return None,
        }
        Some(())
    }

    fn read_table<'t, 'a>(&mut self, tokens: &'t [Token<'a>]) -> Option<&'t [Token<'a>]> {
        let (table, rest) = match tokens {
            [keyspace, dot, table, rest @ ..] if dot.is_symbol('.') => {
                self.keyspace = keyspace.name();
                (table, rest)
            }
            _ => tokens.split_first()?,
        };
        self.table = table.name();
        Some(rest)
    }

    fn read_selectors(&mut self, tokens: &[Token]) {
        // Both words may also name a column.
        if let [first, next, ..] = tokens
            && first.is_any(&["json", "distinct"])
            && !next.is_symbol(',')
            && !next.is("as")
        {
            self.meet(Reason::JsonOrDistinct);
        }
        if tokens.iter().any(|token| token.marker().is_some()) {
            self.meet(Reason::Unrecognised);
        }
        self.read_items(tokens);
    }

    fn read_items(&mut self, tokens: &[Token]) {
        self.read_calls(tokens);
        self.items.extend(commas(tokens).map(|item| {
            Item {
                column: item[0].name(),
                text: spell(item),
                is_bare: item.len() == 1,
                marker: match item {
                    [value] => value.marker(),
                    [_, equals, value] if equals.is_symbol('=') => value.marker(),
                    _ => None,
                },
                amount: item
                    .last()
                    .filter(|_| item.len() <= 5)
                    .and_then(Token::marker),
            }
        }));
    }

    fn read_insert(&mut self, tokens: &[Token]) -> Option<()> {
        let rest = self.read_table(tokens)?;
        if rest.first()?.is("json") {
            self.meet(Reason::JsonOrDistinct);
            return Some(());
        }
        let (names, rest) = bracketed(rest)?;
        let (terms, rest) = bracketed(rest.get(1..)?)?;
        self.read_items(terms);
        let columns = names_in(names)?.into_iter().zip(commas(terms));
        for ((column, term), item) in columns.zip(&mut self.items) {
            item.column = Some(column.clone());
            self.relations.push(Relation::inserted(column, term));
        }
        rest.is_empty().then_some(())
    }

    fn read_relations(&mut self, tokens: &[Token]) -> Option<()> {
        self.read_calls(tokens);
        if tokens.iter().any(|token| token.is("or")) {
            return None;
        }
        for relation in split(tokens, |token| token.is("and")) {
            match Relation::parse(relation) {
                Some(relation) => self.relations.push(relation),
                None => self.meet(Reason::Filtering),
            }
        }
        Some(())
    }

    fn read_calls(&mut self, tokens: &[Token]) {
        for (index, pair) in tokens.windows(2).enumerate() {
            let name = &pair[0];
            let is_name = matches!(name.kind, Kind::Word | Kind::QuotedName);
            if !is_name || !pair[1].is_symbol('(') || name.is_any(BEFORE_BRACKET) {
                continue;
            }
            let is_builtin = index == 0 || !tokens[index - 1].is_symbol('.');
            if is_builtin && name.is_any(AGGREGATES) {
                self.meet(Reason::Aggregate);
            } else if !is_builtin || !name.is_any(STEADY_FUNCTIONS) {
                self.is_volatile = true;
            }
        }
    }
}

/// Each clause with its keyword.
fn clauses<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    // These words are not reserved, so only the pair starts a clause.
    let pairs = [("group", "by"), ("per", "partition"), ("bypass", "cache")];
    let starts_clause = move |rest: &[Token]| {
        let is_pair = |(a, b)| rest[0].is(a) && rest.get(1).is_some_and(|next| next.is(b));
        rest[0].depth == 0 && (rest[0].is_any(CLAUSE_KEYWORDS) || pairs.into_iter().any(is_pair))
    };
    let mut rest = tokens;
    std::iter::from_fn(move || {
        let length = (1..rest.len())
            .find(|&at| starts_clause(&rest[at..]))
            .unwrap_or(rest.len());
        rest.split_off(..length).filter(|clause| !clause.is_empty())
    })
}
