//! The syntax of identifiers, as in `streams/atproto/syntax.py`.

pub fn is_did(text: &str) -> bool {
    let Some((method, name)) = text.strip_prefix("did:").and_then(|rest| rest.split_once(':'))
    else {
        return false;
    };
    text.len() <= 2048
        && !method.is_empty()
        && method.bytes().all(|byte| byte.is_ascii_lowercase())
        && !name.is_empty()
        && name.bytes().all(|byte| is_name_byte(byte) || byte == b'%')
        && !name.ends_with([':', '%'])
}

pub fn is_tid(text: &str) -> bool {
    text.len() == 13
        && text.bytes().all(|byte| matches!(byte, b'2'..=b'7' | b'a'..=b'z'))
        && text.as_bytes()[0] <= b'j'
}

pub fn is_record_key(text: &str) -> bool {
    (1..=512).contains(&text.len())
        && !matches!(text, "." | "..")
        && text.bytes().all(|byte| is_name_byte(byte) || byte == b'~')
}

/// The collection, if `path` is `<collection>/<record key>`.
pub fn collection_of(path: &str) -> Option<&str> {
    let (collection, key) = path.split_once('/')?;
    (is_nsid(collection) && is_record_key(key)).then_some(collection)
}

fn is_nsid(text: &str) -> bool {
    let Some((authority, name)) = text.rsplit_once('.') else {
        return false;
    };
    let starts_with_letter = |part: &str| part.starts_with(|c: char| c.is_ascii_alphabetic());
    text.len() <= 317
        && starts_with_letter(authority)
        && authority.contains('.')
        && text.split('.').all(is_label)
        && starts_with_letter(name)
        && !name.contains('-')
}

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b':' | b'-')
}
