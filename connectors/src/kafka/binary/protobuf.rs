//! Protobuf's schemas, and the indexes by which a record names one of a schema's messages.

use millrace_scalar::SqlResult;
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use super::{read_long, write_long};
use crate::options::{invalid, invalid_value};

const MAIN_FILE: &str = "millrace-schema.proto";

/// The compiler recurses, so its stack is sized by the most brackets that its input could nest.
const STACK_BYTES_PER_BRACKET: usize = 32 << 10;
const MAX_BRACKETS: usize = 16_384;

/// Kafka Connect's schemas import these. A registry has them built in, and so lists no reference for them.
const BUILT_IN: [(&str, &str); 4] = [
    (
        "confluent/meta.proto",
        "syntax = 'proto3'; package confluent; import 'google/protobuf/descriptor.proto';
         message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
         extend google.protobuf.FileOptions { Meta file_meta = 1088; }
         extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
         extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
         extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
         extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }",
    ),
    (
        "confluent/type/decimal.proto",
        "syntax = 'proto3'; package confluent.type;
         message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "syntax = 'proto3'; package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "syntax = 'proto3'; package google.type;
         message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

/// Imports are the well-known types, these texts and the built-in ones, never a file.
struct Texts(Vec<(String, String)>);

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let mut texts = self.0.iter().map(|(name, text)| (name.as_str(), text.as_str())).chain(BUILT_IN);
        let (_, text) = texts.find(|(known, _)| *known == name).ok_or_else(|| protox::Error::file_not_found(name))?;
        File::from_source(name, text)
    }
}

pub(super) fn compile(text: &str, mut imports: Vec<(String, String)>) -> Result<FileDescriptor, String> {
    imports.insert(0, (MAIN_FILE.to_owned(), text.to_owned()));
    let brackets = imports.iter().map(|(_, text)| text.matches(['{', '<', '[']).count()).max().unwrap_or(0);
    if brackets > MAX_BRACKETS {
        return Err(format!("it has more than {MAX_BRACKETS} brackets"));
    }
    stacker::grow((2 << 20) + brackets * STACK_BYTES_PER_BRACKET, || {
        let mut resolver = ChainFileResolver::new();
        resolver.add(GoogleFileResolver::new());
        resolver.add(Texts(imports));
        let mut compiler = protox::Compiler::with_file_resolver(resolver);
        compiler.open_file(MAIN_FILE).map_err(|error| error.to_string())?;
        Ok(compiler.descriptor_pool().get_file_by_name(MAIN_FILE).expect("it was just compiled"))
    })
}

/// The message with this name, or else the first.
pub(super) fn message(text: &str, name: Option<&str>) -> SqlResult<MessageDescriptor> {
    let file = compile(text, Vec::new()).map_err(|cause| invalid(format!("invalid Protobuf schema: {cause}")))?;
    let Some(name) = name else { return file.messages().next().ok_or_else(|| invalid("the schema has no message")) };
    let own = || file.parent_pool().all_messages().filter(|message| message.parent_file() == file);
    let found =
        own().find(|message| message.full_name() == name).or_else(|| own().find(|message| message.name() == name));
    found.ok_or_else(|| {
        let names: Vec<_> = own().map(|message| message.full_name().to_owned()).collect();
        invalid_value("message", name).hint(format!("The schema's messages are: {}.", names.join(", ")))
    })
}

/// The indexes come after their count. None at all stand for the first message.
pub(super) fn indexed_message<'a>(file: &FileDescriptor, mut bytes: &'a [u8]) -> Option<(MessageDescriptor, &'a [u8])> {
    let mut next = || usize::try_from(read_long(&mut bytes)?).ok();
    let count = next()?;
    let mut message = file.messages().nth(if count == 0 { 0 } else { next()? })?;
    for _ in 1..count {
        let child = message.child_messages().nth(next()?)?;
        message = child;
    }
    Some((message, bytes))
}

pub(super) fn write_indexes(message: &MessageDescriptor, out: &mut Vec<u8>) {
    // A path alternates between the number of a descriptor's field and an index into that field.
    let indexes: Vec<i32> = message.path().iter().copied().skip(1).step_by(2).collect();
    let indexes = if indexes == [0] { &[] } else { indexes.as_slice() };
    write_long(indexes.len() as i64, out);
    indexes.iter().for_each(|&index| write_long(index.into(), out));
}
