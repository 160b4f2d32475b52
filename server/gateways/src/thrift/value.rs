//! Reads the arguments of a decoded call by their field ids. An absent field reads as empty or 0,
//! and a field of another type is an error.

use bytes::Bytes;

use super::decode::Token;
use super::failure::{Failure, PROTOCOL_ERROR, Result};
use super::wire_type::WireType;

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub message: &'a Bytes,
    /// The value's own token, followed by the tokens inside it.
    pub tokens: &'a [Token],
}

impl<'a> Value<'a> {
    fn children(self) -> impl Iterator<Item = Self> + use<'a> {
        let mut rest = &self.tokens[1..];
        std::iter::from_fn(move || {
            let first = rest.first()?;
            let tokens_inside = if first.kind == WireType::Binary {
                0
            } else {
                first.extent as usize
            };
            let tokens = rest.split_off(..1 + tokens_inside)?;
            Some(Self { tokens, ..self })
        })
    }

    #[inline]
    fn check_type(self, kinds: &[WireType]) -> Result<Self> {
        if kinds.contains(&self.tokens[0].kind) {
            Ok(self)
        } else {
            Err(self.wrong_type(kinds))
        }
    }

    #[cold]
    fn wrong_type(self, kinds: &[WireType]) -> Failure {
        let Token { kind, field, .. } = self.tokens[0];
        let what = if field == 0 {
            "an item of a list".into()
        } else {
            format!("field {field}")
        };
        let message = format!(
            "{what} is {kind:?}, not {:?}: widecol serves HBase's Thrift 1 API, not Thrift 2",
            kinds[0]
        );
        Failure::Application(PROTOCOL_ERROR, message)
    }

    fn field(self, field: i16, kinds: &[WireType]) -> Result<Option<Self>> {
        self.children()
            .find(|value| value.tokens[0].field == field)
            .map(|value| value.check_type(kinds))
            .transpose()
    }

    fn string(self) -> Bytes {
        let token = self.tokens[0];
        let start = token.number as usize;
        self.message.slice(start..start + token.extent as usize)
    }

    pub fn optional_bytes(self, field: i16) -> Result<Option<Bytes>> {
        Ok(self.field(field, &[WireType::Binary])?.map(Self::string))
    }

    pub fn bytes(self, field: i16) -> Result<Bytes> {
        self.optional_bytes(field).map(Option::unwrap_or_default)
    }

    pub fn optional_number(self, field: i16) -> Result<Option<i64>> {
        let value = self.field(field, &[WireType::I64, WireType::I32])?;
        Ok(value.map(|value| value.tokens[0].number))
    }

    pub fn number(self, field: i16) -> Result<i64> {
        self.optional_number(field).map(Option::unwrap_or_default)
    }

    pub fn flag(self, field: i16, default: bool) -> Result<bool> {
        let value = self.field(field, &[WireType::Bool])?;
        Ok(value.map_or(default, |value| value.tokens[0].number != 0))
    }

    pub fn required_struct(self, field: i16) -> Result<Self> {
        self.field(field, &[WireType::Struct])?
            .ok_or_else(|| Failure::IllegalArgument(format!("argument {field} is missing")))
    }

    fn items(self, field: i16, container: WireType, item: WireType) -> Result<Vec<Self>> {
        let Some(collection) = self.field(field, &[container])? else {
            return Ok(Vec::new());
        };
        collection
            .children()
            .map(|value| value.check_type(&[item]))
            .collect()
    }

    pub fn structs(self, field: i16) -> Result<Vec<Self>> {
        self.items(field, WireType::List, WireType::Struct)
    }

    pub fn strings(self, field: i16) -> Result<Vec<Bytes>> {
        let items = self.items(field, WireType::List, WireType::Binary)?;
        Ok(items.into_iter().map(Self::string).collect())
    }

    /// Returns the keys of a map from strings to strings.
    pub fn map_keys(self, field: i16) -> Result<Vec<Bytes>> {
        let items = self.items(field, WireType::Map, WireType::Binary)?;
        Ok(items.into_iter().step_by(2).map(Self::string).collect())
    }

    /// Looks a key up in a map from strings to strings.
    pub fn map_value(self, field: i16, key: &str) -> Result<Option<Bytes>> {
        let items = self.items(field, WireType::Map, WireType::Binary)?;
        let entry = items.chunks_exact(2).find(|entry| entry[0].string() == key);
        Ok(entry.map(|entry| entry[1].string()))
    }
}
