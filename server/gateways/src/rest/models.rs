//! The bodies that callers send, in protobuf, JSON and XML. An alias with `@` is an attribute in
//! XML.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use bytes::Bytes;
use prost::Message;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};

#[derive(Message, Deserialize)]
pub struct CellSet {
    #[prost(message, repeated, tag = "1")]
    #[serde(rename = "Row")]
    pub rows: Vec<Row>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Row {
    #[prost(bytes = "bytes", optional, tag = "1")]
    #[serde(alias = "@key", deserialize_with = "encoded")]
    pub key: Option<Bytes>,
    #[prost(message, repeated, tag = "2")]
    #[serde(rename = "Cell")]
    pub cells: Vec<Cell>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Cell {
    #[prost(bytes = "bytes", optional, tag = "2")]
    #[serde(alias = "@column", deserialize_with = "encoded")]
    pub column: Option<Bytes>,
    #[prost(int64, optional, tag = "3")]
    #[serde(alias = "@timestamp", deserialize_with = "parsed")]
    pub timestamp: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    #[serde(rename = "$", alias = "$text", deserialize_with = "encoded")]
    pub value: Option<Bytes>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scanner {
    #[prost(bytes = "bytes", optional, tag = "1")]
    #[serde(alias = "@startRow", deserialize_with = "encoded")]
    pub start_row: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    #[serde(alias = "@endRow", deserialize_with = "encoded")]
    pub end_row: Option<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    #[serde(deserialize_with = "all_encoded")]
    pub column: Vec<Bytes>,
    #[prost(int32, optional, tag = "4")]
    #[serde(alias = "@batch", deserialize_with = "parsed")]
    pub batch: Option<i32>,
    #[prost(int64, optional, tag = "5")]
    #[serde(alias = "@startTime", deserialize_with = "parsed")]
    pub start_time: Option<i64>,
    #[prost(int64, optional, tag = "6")]
    #[serde(alias = "@endTime", deserialize_with = "parsed")]
    pub end_time: Option<i64>,
    #[prost(int32, optional, tag = "7")]
    #[serde(alias = "@maxVersions", deserialize_with = "parsed")]
    pub max_versions: Option<i32>,
    #[prost(string, optional, tag = "8")]
    pub filter: Option<String>,
    #[prost(bool, optional, tag = "11")]
    #[serde(alias = "@cacheBlocks", deserialize_with = "parsed")]
    pub cache_blocks: Option<bool>,
    #[prost(int32, optional, tag = "12")]
    #[serde(alias = "@limit", deserialize_with = "parsed")]
    pub limit: Option<i32>,
}

#[derive(Clone, Message, Deserialize)]
pub struct Attribute {
    #[prost(string, required, tag = "1")]
    #[serde(rename = "key")]
    pub name: String,
    #[prost(string, required, tag = "2")]
    pub value: String,
}

/// In JSON and XML, the attributes of a table or a column family are members beside its name. Only
/// protobuf has separate fields for some of them.
#[derive(Message)]
pub struct Schema {
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
    #[prost(message, repeated, tag = "2")]
    pub attributes: Vec<Attribute>,
    #[prost(message, repeated, tag = "3")]
    pub families: Vec<Family>,
    #[prost(bool, optional, tag = "5")]
    pub is_read_only: Option<bool>,
}

#[derive(Message)]
pub struct Family {
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
    #[prost(message, repeated, tag = "2")]
    pub attributes: Vec<Attribute>,
    #[prost(int32, optional, tag = "3")]
    pub ttl: Option<i32>,
    #[prost(int32, optional, tag = "4")]
    pub max_versions: Option<i32>,
    #[prost(string, optional, tag = "5")]
    pub compression: Option<String>,
}

#[derive(Message, Deserialize)]
pub struct Namespace {
    #[prost(message, repeated, tag = "1")]
    #[serde(default, deserialize_with = "properties")]
    pub properties: Vec<Attribute>,
}

/// A string, a number or a bool as text, because HBase accepts each in place of the others. `None`
/// stands for null.
pub struct Scalar<'de>(pub Option<Cow<'de, str>>);

impl<'de> Deserialize<'de> for Scalar<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ScalarVisitor)
    }
}

struct ScalarVisitor;

impl<'de> Visitor<'de> for ScalarVisitor {
    type Value = Scalar<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string or a number")
    }

    fn visit_borrowed_str<E>(self, value: &'de str) -> Result<Self::Value, E> {
        Ok(Scalar(Some(value.into())))
    }

    fn visit_str<E>(self, value: &str) -> Result<Self::Value, E> {
        Ok(Scalar(Some(value.to_string().into())))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Scalar(Some(value.to_string().into())))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(Scalar(Some(value.to_string().into())))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Scalar(Some(value.to_string().into())))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Scalar(Some(value.to_string().into())))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Scalar(None))
    }
}

/// Deserializes a number or a bool, which may be written as a string.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    let Scalar(Some(text)) = Scalar::deserialize(input)? else {
        return Ok(None);
    };
    match text.parse() {
        Ok(value) => Ok(Some(value)),
        Err(cause) => Err(de::Error::custom(format!("{cause}: {text:?}"))),
    }
}

pub fn decode_base64(text: &str) -> Result<Bytes, String> {
    let decoded = STANDARD_PAD_INDIFFERENT.decode(text).or_else(|_| {
        // Some encoders break long base64 into lines.
        let joined: String = text.split_ascii_whitespace().collect();
        STANDARD_PAD_INDIFFERENT.decode(joined)
    });
    decoded
        .map(Bytes::from)
        .map_err(|cause| format!("keys, columns and values must be base64 ({cause})"))
}

/// Deserializes bytes from base64.
pub fn encoded<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Bytes>, D::Error> {
    let Scalar(Some(text)) = Scalar::deserialize(input)? else {
        return Ok(None);
    };
    decode_base64(&text).map(Some).map_err(de::Error::custom)
}

/// Deserializes a list of byte strings from base64.
pub fn all_encoded<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Bytes>, D::Error> {
    Vec::<String>::deserialize(input)?
        .iter()
        .map(|text| decode_base64(text).map_err(de::Error::custom))
        .collect()
}

type Scalars<'de> = BTreeMap<String, Scalar<'de>>;

/// Reads an object whose members are scalars, except for the list under `list_key`.
fn scalars_and_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
    list_key: &'static str,
) -> Result<(Scalars<'de>, Vec<T>), D::Error> {
    struct Entries<T> {
        list_key: &'static str,
        list: Vec<T>,
    }

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
        type Value = (Scalars<'de>, Vec<T>);

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut scalars = BTreeMap::new();
            while let Some(key) = entries.next_key::<String>()? {
                if key == self.list_key {
                    self.list.extend(entries.next_value::<Vec<T>>()?);
                } else {
                    scalars.insert(key, entries.next_value()?);
                }
            }
            Ok((scalars, self.list))
        }
    }
    input.deserialize_map(Entries {
        list_key,
        list: Vec::new(),
    })
}

fn attributes_in(scalars: Scalars) -> Vec<Attribute> {
    let mut attributes = Vec::new();
    for (name, Scalar(value)) in scalars {
        if let Some(value) = value {
            let name = name.strip_prefix('@').unwrap_or(&name).into();
            let value = value.into_owned();
            attributes.push(Attribute { name, value });
        }
    }
    attributes
}

fn name_and_attributes(scalars: Scalars) -> (Option<String>, Vec<Attribute>) {
    let mut attributes = attributes_in(scalars);
    let name = attributes
        .extract_if(.., |attribute| attribute.name == "name")
        .last();
    (name.map(|name| name.value), attributes)
}

impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let (scalars, column_schemas) = scalars_and_list(input, "ColumnSchema")?;
        let mut families = Vec::new();
        for column_schema in column_schemas {
            let (name, attributes) = name_and_attributes(column_schema);
            families.push(Family {
                name,
                attributes,
                ..Family::default()
            });
        }
        let (name, attributes) = name_and_attributes(scalars);
        Ok(Self {
            name,
            attributes,
            families,
            is_read_only: None,
        })
    }
}

/// Deserializes a namespace's properties, which are an object in JSON and a list of entries in XML.
fn properties<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Attribute>, D::Error> {
    let (scalars, entries) = scalars_and_list(input, "entry")?;
    Ok([attributes_in(scalars), entries].concat())
}
