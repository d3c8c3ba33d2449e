//! Values of one width, as bytes that sort like the values.

use arrow::datatypes::{IntervalMonthDayNano, i256};

use crate::Interval;

pub(super) trait Fixed: Copy + Default {
    type Bytes: AsRef<[u8]> + AsMut<[u8]> + Default;

    fn to_bytes(self) -> Self::Bytes;
    fn from_bytes(bytes: Self::Bytes) -> Self;

    /// The same bytes for all values that SQL holds equal.
    #[inline]
    fn to_key_bytes(self) -> Self::Bytes {
        self.to_bytes()
    }
}

macro_rules! integer {
    ($($type:ty),*) => {$(
        impl Fixed for $type {
            type Bytes = [u8; size_of::<$type>()];

            #[inline]
            fn to_bytes(self) -> Self::Bytes {
                (self ^ <$type>::MIN).to_be_bytes()
            }

            #[inline]
            fn from_bytes(bytes: Self::Bytes) -> Self {
                <$type>::from_be_bytes(bytes) ^ <$type>::MIN
            }
        }
    )*};
}
integer!(i16, i32, i64, i128, i256);

macro_rules! float {
    ($type:ty, $signed:ty) => {
        impl Fixed for $type {
            type Bytes = [u8; size_of::<$type>()];

            /// SQL has one NaN, greater than every number.
            #[inline]
            fn to_bytes(self) -> Self::Bytes {
                let bits = if self.is_nan() { <$type>::NAN.abs() } else { self }.to_bits() as $signed;
                if bits < 0 { bits ^ <$signed>::MAX } else { bits }.to_bytes()
            }

            #[inline]
            fn from_bytes(bytes: Self::Bytes) -> Self {
                let bits = <$signed>::from_bytes(bytes);
                <$type>::from_bits(if bits < 0 { bits ^ <$signed>::MAX } else { bits } as _)
            }

            #[inline]
            fn to_key_bytes(self) -> Self::Bytes {
                if self == 0.0 { 0.0 } else { self }.to_bytes()
            }
        }
    };
}
float!(f32, i32);
float!(f64, i64);

impl Fixed for bool {
    type Bytes = [u8; 1];

    fn to_bytes(self) -> Self::Bytes {
        [self.into()]
    }

    fn from_bytes(bytes: Self::Bytes) -> Self {
        bytes[0] != 0
    }
}

/// The span, then the months and days, from which the microseconds follow.
impl Fixed for IntervalMonthDayNano {
    type Bytes = [u8; 24];

    fn to_bytes(self) -> Self::Bytes {
        let mut bytes = self.to_key_bytes();
        bytes[16..20].copy_from_slice(&self.months.to_bytes());
        bytes[20..].copy_from_slice(&self.days.to_bytes());
        bytes
    }

    fn from_bytes(bytes: Self::Bytes) -> Self {
        let span = i128::from_bytes(std::array::from_fn(|index| bytes[index]));
        let [months, days] = [16, 20].map(|start| i32::from_bytes(std::array::from_fn(|index| bytes[start + index])));
        Self::new(months, days, (span - Interval { months, days, micros: 0 }.span()) as i64)
    }

    fn to_key_bytes(self) -> Self::Bytes {
        let mut bytes = [0; 24];
        bytes[..16].copy_from_slice(&Interval::from(self).span().to_bytes());
        bytes
    }
}

/// Runs `$then!(ArrowType)` for the fixed-width Arrow types that hold SQL values.
macro_rules! with_primitive {
    ($data_type:expr, $then:ident, $($pattern:pat => $other:expr),* $(,)?) => {{
        use arrow::datatypes::*;
        match $data_type {
            DataType::Int16 => $then!(Int16Type),
            DataType::Int32 => $then!(Int32Type),
            DataType::Int64 => $then!(Int64Type),
            DataType::Float32 => $then!(Float32Type),
            DataType::Float64 => $then!(Float64Type),
            DataType::Decimal128(..) => $then!(Decimal128Type),
            DataType::Decimal256(..) => $then!(Decimal256Type),
            DataType::Date32 => $then!(Date32Type),
            DataType::Time64(_) => $then!(Time64MicrosecondType),
            DataType::Timestamp(..) => $then!(TimestampMicrosecondType),
            DataType::Interval(_) => $then!(IntervalMonthDayNanoType),
            $($pattern => $other,)*
            other => unreachable!("no SQL type is held as {other}"),
        }
    }};
}
pub(super) use with_primitive;
