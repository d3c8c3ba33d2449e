//! The text format, the binary format and the column builder agree on every type.

use crate::{ColumnBuilder, Datum, Decimal, Env, SqlType, binary, text};

fn samples() -> Vec<(SqlType, &'static str)> {
    let money = SqlType::Numeric(Some(Decimal { precision: 12, scale: 2 }));
    vec![
        (SqlType::Bool, "t"),
        (SqlType::Int2, "-32768"),
        (SqlType::Int4, "7"),
        (SqlType::Int8, "9223372036854775807"),
        (SqlType::Float4, "1.5e+06"),
        (SqlType::Float8, "-0"),
        (SqlType::Float8, "1e-05"),
        (money.clone(), "0.00"),
        (money, "-10000.50"),
        (SqlType::Numeric(None), "0.00000012"),
        (SqlType::Numeric(None), "12345678901234567890123456789012345678.0000000000000000000000000000000000001"),
        (SqlType::Text, "longer than a view holds"),
        (SqlType::Varchar(Some(2)), "éé"),
        (SqlType::Bytea, "\\x00ff"),
        (SqlType::Date, "1999-12-31"),
        (SqlType::Date, "-infinity"),
        (SqlType::Time, "24:00:00"),
        (SqlType::Timestamp(None), "2024-02-29 12:00:00.25"),
        (SqlType::TimestampTz(None), "infinity"),
        (SqlType::Interval, "1 year 2 days -00:00:01"),
        (SqlType::Uuid, "01234567-89ab-cdef-0123-456789abcdef"),
        (SqlType::Json, "{\"a\" :1}"),
        (SqlType::Jsonb, "{\"a\": 1}"),
        (SqlType::Inet, "10.0.0.1/8"),
        (SqlType::Cidr, "2001:db8::/32"),
        (SqlType::Int4.array_of(), "{}"),
        (SqlType::Text.array_of(), "{a,NULL,\"b c\",\"\"}"),
    ]
}

#[test]
fn a_value_survives_each_format() {
    let env = &Env::default();
    for (ty, sample) in samples() {
        let value = text::parse(sample, &ty, env).unwrap();
        assert_eq!(text::format_datum(&value, &ty, env).as_deref(), Some(sample));
        let mut bytes = Vec::new();
        binary::format(&Datum::to_array([&value], &ty), 0, &ty, env, &mut bytes);
        assert_eq!(binary::parse(&bytes, &ty, env), Ok(value), "{sample}");
        assert_eq!(SqlType::from_oid(ty.oid()), Some(ty.unconstrained()));
        if !matches!(ty, SqlType::Text | SqlType::Varchar(_) | SqlType::Bytea) {
            for len in 0..bytes.len() {
                assert!(binary::parse(&bytes[..len], &ty, env).is_err(), "{len} bytes of {sample}");
            }
        }
    }
}

#[test]
fn the_builder_forgets_what_fails_or_is_cut_off() {
    let env = &Env::default();
    for (ty, sample) in samples() {
        let value = text::parse(sample, &ty, env).unwrap();
        let mut builder = ColumnBuilder::new(&ty);
        builder.append_text(sample, env).unwrap();
        builder.append_text("\\\0", env).unwrap_err();
        builder.append_null();
        builder.append_text(sample, env).unwrap();
        builder.append_null();
        builder.truncate(2);
        builder.append_datum(&value);
        let array = builder.finish();
        array.to_data().validate_full().unwrap();
        assert_eq!(&array, &Datum::to_array([&value, &Datum::Null, &value], &ty), "{sample}");
        assert!(builder.is_empty());
    }
}
