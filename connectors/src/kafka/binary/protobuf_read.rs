//! A Protobuf message as JSON. A field that can be absent and is gives NULL; any other has its default.

use prost_reflect::{DynamicMessage, Kind, MapKey, MessageDescriptor, ReflectMessage, SerializeOptions, Value};

use super::{Json, Target};

pub(super) fn write_json(
    descriptor: &MessageDescriptor,
    bytes: &[u8],
    target: &Target,
    json: &mut Json,
) -> Result<(), String> {
    let message =
        DynamicMessage::decode(descriptor.clone(), bytes).map_err(|error| format!("invalid Protobuf: {error}"))?;
    write_message(&message, 0, target, json)
}

fn write_message(message: &DynamicMessage, depth: usize, target: &Target, json: &mut Json) -> Result<(), String> {
    let descriptor = message.descriptor();
    // Times, durations, wrappers and the like have spellings of their own. `Any` could nest without limit.
    if descriptor.package_name() == "google.protobuf" && !matches!(descriptor.name(), "Any" | "BytesValue") {
        let options = SerializeOptions::new().stringify_64_bit_integers(false).use_proto_field_name(true);
        let value = message.serialize_with_options(serde_json::value::Serializer, &options);
        let mut value = value.map_err(|error| format!("invalid Protobuf: {error}"))?;
        value.sort_all_objects();
        json.raw(value);
        return Ok(());
    } else if descriptor.full_name() == "google.protobuf.BytesValue" {
        json.bytes(message.get_field_by_number(1).as_deref().and_then(Value::as_bytes).map_or(&[], |bytes| bytes));
        return Ok(());
    }
    json.byte(b'{');
    for field in descriptor.fields().filter(|field| !field.supports_presence() || message.has_field(field)) {
        json.member(field.name());
        write_value(
            &message.get_field(&field),
            &field.kind(),
            target.takes_json(depth, field.name()),
            depth,
            target,
            json,
        )?;
    }
    json.byte(b'}');
    Ok(())
}

fn write_value(
    value: &Value,
    kind: &Kind,
    takes_json: bool,
    depth: usize,
    target: &Target,
    json: &mut Json,
) -> Result<(), String> {
    json.check(depth)?;
    match value {
        Value::Bool(value) => json.raw(value),
        Value::I32(value) => json.raw(value),
        Value::I64(value) => json.raw(value),
        Value::U32(value) => json.raw(value),
        Value::U64(value) => json.raw(value),
        Value::F32(value) => json.float(*value),
        Value::F64(value) => json.float(*value),
        Value::String(text) => json.string(text, takes_json),
        Value::Bytes(bytes) => json.bytes(bytes),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|choices| choices.get_value(*number)) {
            Some(choice) => json.string(choice.name(), false),
            None => json.raw(number),
        },
        Value::Message(message) => write_message(message, depth + 1, target, json)?,
        Value::List(elements) => {
            json.byte(b'[');
            for element in elements {
                json.separate();
                write_value(element, kind, takes_json, depth, target, json)?;
            }
            json.byte(b']');
        }
        Value::Map(entries) => {
            let kind = kind.as_message().expect("a map's kind is that of its entries").map_entry_value_field().kind();
            // A hash map's order would differ when the record is read again.
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            json.byte(b'{');
            for (key, value) in entries {
                json.member(&key_text(key));
                write_value(value, &kind, false, depth + 1, target, json)?;
            }
            json.byte(b'}');
        }
    }
    Ok(())
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}
