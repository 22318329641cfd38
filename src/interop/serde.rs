//! What peers exchange, in its byte form, so that every format gets the version and the checks.
#![forbid(unsafe_code)]

use std::fmt;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[cfg(feature = "tokio")]
use crate::rails::Remote;
use crate::{Endpoint, RemoteSlice, Result};

/// Longer than any byte form, with room for later versions to be told by their number.
const LONGEST: usize = 256;

struct ByteForm<T>(&'static str, fn(&[u8]) -> Result<T>);

impl<'de, T> Visitor<'de> for ByteForm<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the byte form of `{}`", self.0)
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<T, E> {
        self.1(bytes).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<T, A::Error> {
        let mut bytes = Vec::new();
        while let Some(byte) = sequence.next_element()? {
            if bytes.len() == LONGEST {
                return Err(de::Error::custom(format_args!("`{}` has more than {LONGEST} bytes", self.0)));
            }
            bytes.push(byte);
        }
        self.visit_bytes(&bytes)
    }
}

macro_rules! by_byte_form {
    ($($type:ident),*) => {$(
        /// Writes [`to_bytes`](Self::to_bytes), which starts with a version.
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_bytes(&self.to_bytes())
            }
        }

        /// Reads and checks it with [`from_bytes`](Self::from_bytes).
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_bytes(ByteForm(stringify!($type), Self::from_bytes))
            }
        }
    )*};
}

by_byte_form!(Endpoint, RemoteSlice);
#[cfg(feature = "tokio")]
by_byte_form!(Remote);

#[cfg(test)]
mod tests {
    use serde::de::value::{BytesDeserializer, Error};

    use super::*;

    const SLICE: &str = "[1,0,0,0,0,0,0,1,2,0,0,0,0,0,0,0,3,0,0,0,4]";

    #[test]
    fn both_types_go_through_text_and_binary_formats() {
        let slice = RemoteSlice::new(0x102, 3, 4).unwrap();
        assert_eq!(serde_json::to_string(&slice).unwrap(), SLICE);
        let pair = (Endpoint::new(5, 6).unwrap().with_lid(7), slice);
        assert_eq!(serde_json::from_value::<(_, _)>(serde_json::json!(pair)).ok(), Some(pair));
        assert_eq!(Endpoint::deserialize(BytesDeserializer::<Error>::new(&pair.0.to_bytes())), Ok(pair.0));
    }

    #[test]
    #[cfg(feature = "tokio")]
    fn a_remote_keeps_the_key_of_every_rail() {
        let slices: [_; crate::rails::MAX_RAILS] =
            std::array::from_fn(|rail| RemoteSlice::new(0x102, 3, rail as u32).unwrap());
        let remote = Remote::new(&slices).unwrap();
        assert_eq!(serde_json::from_value(serde_json::json!(remote)).ok(), Some(remote));
    }

    #[test]
    fn what_comes_in_is_checked() {
        for (text, cause) in [
            (SLICE.replace("[1", "[2"), "version 2"),
            (SLICE.replace(",4]", "]"), "20 bytes instead of 21"),
            (format!("[1{}]", ",255".repeat(20)), "overflow"),
            (format!("[1{}", ",0".repeat(1000)), "more than 256 bytes"),
            ("{}".into(), "the byte form of `RemoteSlice`"),
        ] {
            let error = serde_json::from_str::<RemoteSlice>(&text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        assert!(serde_json::from_str::<Endpoint>(SLICE).unwrap_err().to_string().contains("instead of 40"));
    }
}
