//! A record's block as JSON, byte for byte as `streams/atproto/data/records.py` writes it.

use std::io::Write;

use crate::cbor::{self, Reader};
use crate::cid::{names_a_block, RAW_PREFIX};
use crate::limits::{MAX_INTEGER, MAX_NESTING, MAX_RECORD_BYTES, MAX_RECORD_JSON_BYTES};
use crate::require;

const BASE32: &[u8] = b"abcdefghijklmnopqrstuvwxyz234567";
const BASE64: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// Append the record to `out`, where a declined one may leave a part of itself.
pub fn write_record(block: &[u8], out: &mut Vec<u8>) -> Option<()> {
    require(block.len() <= MAX_RECORD_BYTES)?;
    let (mut reader, start) = (Reader::new(block), out.len());
    write_map(&mut reader, 0, out)?;
    reader.end()?;
    require(out.len() - start <= MAX_RECORD_JSON_BYTES)
}

/// `depth` is the number of maps and arrays around the value.
fn write_value(reader: &mut Reader, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    require(depth <= MAX_NESTING)?;
    match reader.next_major()? {
        cbor::TEXT => write_text(reader.text()?, out),
        cbor::MAP => write_map(reader, depth, out)?,
        cbor::ARRAY => {
            out.push(b'[');
            for index in 0..reader.head(cbor::ARRAY)? {
                if index > 0 {
                    out.push(b',');
                }
                write_value(reader, depth + 1, out)?;
            }
            out.push(b']');
        }
        cbor::UNSIGNED => write_integer("", reader.head(cbor::UNSIGNED)?, out)?,
        cbor::NEGATIVE => write_integer("-", reader.head(cbor::NEGATIVE)?.checked_add(1)?, out)?,
        cbor::BYTES => {
            out.extend_from_slice(br#"{"$bytes":""#);
            write_digits(reader.bytes()?, BASE64, out);
            out.extend_from_slice(br#""}"#);
        }
        cbor::TAG => {
            let cid = reader.link()?;
            require(depth < MAX_NESTING && names_a_block(cid))?; // a tag is a level too
            out.extend_from_slice(br#"{"$link":"b"#);
            write_digits(cid, BASE32, out);
            out.extend_from_slice(br#""}"#);
        }
        _ => out.extend_from_slice(match reader.head(cbor::SIMPLE)? {
            cbor::FALSE => b"false",
            cbor::TRUE => b"true",
            cbor::NULL => b"null",
            _ => return None,
        }),
    }
    Some(())
}

fn write_map(reader: &mut Reader, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let start = reader.clone();
    let mut previous = None;
    out.push(b'{');
    for index in 0..reader.head(cbor::MAP)? {
        if index > 0 {
            out.push(b',');
        }
        let key = reader.key(&mut previous)?;
        match key {
            "$link" | "$bytes" | "__proto__" => return None,
            "$type" => match reader.clone().text()? {
                "" => return None,
                "blob" => check_blob(start.clone())?,
                _ => {}
            },
            _ => {}
        }
        write_text(key, out);
        out.push(b':');
        write_value(reader, depth + 1, out)?;
    }
    out.push(b'}');
    Some(())
}

fn check_blob(mut reader: Reader) -> Option<()> {
    reader.literal(b"\xa4\x63ref")?;
    require(reader.link()?.starts_with(RAW_PREFIX))?;
    reader.literal(b"\x64size")?;
    reader.head(cbor::UNSIGNED)?;
    reader.literal(b"\x65$type\x64blob\x68mimeType")?;
    require(reader.text()?.contains('/'))
}

fn write_integer(sign: &str, magnitude: u64, out: &mut Vec<u8>) -> Option<()> {
    require(magnitude <= MAX_INTEGER)?;
    write!(out, "{sign}{magnitude}").ok()
}

fn write_text(text: &str, out: &mut Vec<u8>) {
    let is_special = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    out.push(b'"');
    // With no early exit, the compiler tests many bytes at a time.
    if text.bytes().fold(false, |found, byte| found | is_special(byte)) {
        text.bytes().for_each(|byte| write_escaped(byte, out));
    } else {
        out.extend_from_slice(text.as_bytes());
    }
    out.push(b'"');
}

fn write_escaped(byte: u8, out: &mut Vec<u8>) {
    match byte {
        b'"' | b'\\' => out.extend([b'\\', byte]),
        0x08 => out.extend(br"\b"),
        0x0c => out.extend(br"\f"),
        b'\n' => out.extend(br"\n"),
        b'\r' => out.extend(br"\r"),
        b'\t' => out.extend(br"\t"),
        0..0x20 => {
            out.extend(br"\u00");
            write_digits(&[byte], b"0123456789abcdef", out);
        }
        _ => out.push(byte),
    }
}

/// Write `data` without padding, in an alphabet whose size is a power of two.
fn write_digits(data: &[u8], alphabet: &[u8], out: &mut Vec<u8>) {
    let (width, mask) = (alphabet.len().ilog2(), alphabet.len() - 1);
    let (mut bits, mut held) = (0, 0);
    for &byte in data {
        bits = (bits & 0xff) << 8 | usize::from(byte);
        held += 8;
        while held >= width {
            held -= width;
            out.push(alphabet[bits >> held & mask]);
        }
    }
    if held > 0 {
        out.push(alphabet[bits << (width - held) & mask]);
    }
}
