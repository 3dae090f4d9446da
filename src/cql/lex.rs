//! Cuts CQL into tokens, in one pass.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A keyword, a bare name, or a constant without quotes.
    Word,
    QuotedName,
    String,
    /// A bind marker, named or not, with its position among the markers.
    Marker(usize),
    Symbol(char),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
    /// Whether space or a comment comes before it.
    pub(super) spaced: bool,
    /// How many brackets enclose it. A bracket does not enclose itself.
    pub(super) depth: usize,
}

impl Token<'_> {
    pub(super) fn is(&self, keyword: &str) -> bool {
        self.kind == Kind::Word && self.text.eq_ignore_ascii_case(keyword)
    }

    pub(super) fn is_any(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }

    pub(super) fn is_symbol(&self, symbol: char) -> bool {
        self.kind == Kind::Symbol(symbol)
    }

    pub(super) fn marker(&self) -> Option<usize> {
        match self.kind {
            Kind::Marker(index) => Some(index),
            _ => None,
        }
    }

    /// The name as the schema spells it.
    pub(super) fn name(&self) -> Option<String> {
        match self.kind {
            Kind::Word => Some(self.text.to_ascii_lowercase()),
            Kind::QuotedName => unquote(self.text, "\""),
            _ => None,
        }
    }
}

/// What stands between two `quote`s, with doubled ones made single.
pub(super) fn unquote(text: &str, quote: &str) -> Option<String> {
    let inner = text.strip_prefix(quote)?.strip_suffix(quote)?;
    Some(inner.replace(&quote.repeat(2), quote))
}

/// The tokens as text, without comments and with every marker positional.
pub(super) fn spell(tokens: &[Token]) -> String {
    let mut text = String::new();
    for token in tokens {
        if token.spaced && !text.is_empty() {
            text.push(' ');
        }
        text.push_str(token.marker().map_or(token.text, |_| "?"));
    }
    text
}

/// Splits at the separators that are not within a deeper bracket than the first token.
pub(super) fn split<'t, 'a>(
    tokens: &'t [Token<'a>],
    is_separator: impl Fn(&Token) -> bool,
) -> impl Iterator<Item = &'t [Token<'a>]> {
    let depth = tokens.first().map_or(0, |token| token.depth);
    tokens
        .split(move |token| token.depth == depth && is_separator(token))
        .filter(|part| !part.is_empty())
}

pub(super) struct Lexer<'a> {
    rest: &'a str,
    markers: usize,
    depth: usize,
    open_braces: usize,
    after_term: bool,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self {
            rest: text,
            markers: 0,
            depth: 0,
            open_braces: 0,
            after_term: false,
        }
    }

    fn skip_space_and_comments(&mut self) {
        loop {
            self.rest = self.rest.trim_start();
            self.rest = if let Some(comment) = self.rest.strip_prefix("/*") {
                comment.split_once("*/").map_or("", |(_, rest)| rest)
            } else if self.rest.starts_with("--") || self.rest.starts_with("//") {
                self.rest
                    .split_once(['\n', '\r'])
                    .map_or("", |(_, rest)| rest)
            } else {
                return;
            };
        }
    }

    fn cut(&mut self) -> Option<(Kind, &'a str)> {
        self.skip_space_and_comments();
        let rest = self.rest;
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let (kind, length) = match rest.chars().next()? {
            '\'' => (Kind::String, quoted_length(rest, '\'')),
            '"' => (Kind::QuotedName, quoted_length(rest, '"')),
            '$' if rest.starts_with("$$") => (
                Kind::String,
                rest[2..].find("$$").map_or(rest.len(), |end| end + 4),
            ),
            c if is_word(c) => (Kind::Word, rest.find(|c| !is_word(c)).unwrap_or(rest.len())),
            c => (Kind::Symbol(c), c.len_utf8()),
        };
        let text;
        (text, self.rest) = rest.split_at(length);
        Some((kind, text))
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let before = self.rest.len();
        let (mut kind, text) = self.cut()?;
        let spaced = before - self.rest.len() > text.len();
        // After a key in a map or UDT literal, a colon leads to the value.
        let is_named = kind == Kind::Symbol(':') && !(self.open_braces > 0 && self.after_term);
        if is_named {
            self.cut();
        }
        if is_named || kind == Kind::Symbol('?') {
            kind = Kind::Marker(self.markers);
            self.markers += 1;
        }
        let closes = matches!(kind, Kind::Symbol(')' | ']' | '}'));
        self.after_term = closes || !matches!(kind, Kind::Symbol(_));
        self.depth = self.depth.saturating_sub(closes.into());
        let token = Token {
            kind,
            text,
            spaced,
            depth: self.depth,
        };
        self.depth += usize::from(matches!(kind, Kind::Symbol('(' | '[' | '{')));
        match kind {
            Kind::Symbol('{') => self.open_braces += 1,
            Kind::Symbol('}') => self.open_braces = self.open_braces.saturating_sub(1),
            _ => {}
        }
        Some(token)
    }
}

/// The length of the quoted token that starts `text`. A doubled quote does not end it.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut end = 0;
    while text[end..].starts_with(quote) {
        match text[end + 1..].find(quote) {
            Some(inner) => end += inner + 2,
            None => return text.len(),
        }
    }
    end
}
