//! A computed relation is one function, which gives both its columns and, when it is read, their values.
//!
//! A column is written as its name and its type's name in `pg_type`: `"relname name"`, `"conkey int2[]"`.

use arrow::array::{ArrayRef, new_null_array};
use millrace_incremental::Changes;
use millrace_planner::access::RoleId;
use millrace_scalar::{Column, Datum, Env, SqlType, text};

use super::Viewer;

pub struct Sheet<'a> {
    /// Absent while only the columns are asked for.
    viewer: Option<&'a Viewer>,
    wanted: &'a [bool],
    columns: Vec<Column>,
    arrays: Vec<ArrayRef>,
    len: usize,
}

pub type Fill = for<'a> fn(&mut Sheet<'a>);

pub fn columns(fill: Fill) -> Vec<Column> {
    let mut sheet = Sheet { viewer: None, wanted: &[], columns: Vec::new(), arrays: Vec::new(), len: 0 };
    fill(&mut sheet);
    sheet.columns
}

/// The columns that are not wanted are left NULL.
pub fn contents(fill: Fill, viewer: &Viewer, wanted: &[bool]) -> Changes {
    let mut sheet = Sheet { viewer: Some(viewer), wanted, columns: Vec::new(), arrays: Vec::new(), len: 0 };
    fill(&mut sheet);
    Changes::inserts(sheet.arrays, sheet.len)
}

pub fn named_type(name: &str) -> SqlType {
    match name.strip_suffix("[]") {
        Some(element) => named_type(element).array_of(),
        None => SqlType::from_catalog_name(name).unwrap_or_else(|| panic!("no type is named {name}")),
    }
}

pub fn column(written: &str) -> Column {
    let (name, ty) = written.split_once(' ').expect("a column has a name and a type");
    Column::new(name, named_type(ty))
}

impl<'a> Sheet<'a> {
    /// One row for each item.
    pub fn rows<I: IntoIterator>(&mut self, items: impl FnOnce(&'a Viewer) -> I) -> Rows<'_, 'a, I::Item> {
        let items: Vec<_> = self.viewer.map(|viewer| items(viewer).into_iter().collect()).unwrap_or_default();
        self.len = items.len();
        Rows { sheet: self, items }
    }

    fn push(&mut self, written: &str, values: &dyn Fn(&'a Viewer, &SqlType) -> Vec<Datum>) {
        let column = column(written);
        self.arrays.extend(self.viewer.map(|viewer| match self.wanted[self.columns.len()] {
            true => Datum::to_array(&values(viewer, &column.ty), &column.ty),
            false => new_null_array(&column.ty.arrow_type(), self.len),
        }));
        self.columns.push(column);
    }

    fn push_fixed(&mut self, list: &str) {
        let len = self.len;
        for written in list.split(", ") {
            let end = written.match_indices(' ').nth(1).map_or(written.len(), |(end, _)| end);
            let value = |ty: &SqlType| match written.get(end + 1..) {
                Some(value) => text::parse(value.trim_matches('\''), ty, &Env::default()).expect("it has its type"),
                None => Datum::Null,
            };
            self.push(&written[..end], &|_, ty| vec![value(ty); len]);
        }
    }
}

pub struct Rows<'s, 'a, T> {
    sheet: &'s mut Sheet<'a>,
    items: Vec<T>,
}

impl<'a, T> Rows<'_, 'a, T> {
    pub fn add<V: Value>(&mut self, column: &str, value: impl Fn(&T) -> V) -> &mut Self {
        self.ask(column, |item, _| value(item))
    }

    /// A column whose values depend on the session, or on more of the catalog than the row's item.
    pub fn ask<V: Value>(&mut self, column: &str, value: impl Fn(&T, &'a Viewer) -> V) -> &mut Self {
        let items = &self.items;
        self.sheet.push(column, &|viewer, _| items.iter().map(|item| value(item, viewer).datum()).collect());
        self
    }

    /// Columns that have one value in all rows, which follows the type unless it is NULL: `"a bool f, b text"`.
    pub fn fixed(&mut self, columns: &str) -> &mut Self {
        self.sheet.push_fixed(columns);
        self
    }

    /// A column that holds the name of the database.
    pub fn database(&mut self, name: &str) -> &mut Self {
        self.ask(&format!("{name} name"), |_, viewer| viewer.database_name())
    }
}

/// What can stand in a column, or be the result of a function.
pub trait Value {
    fn datum(self) -> Datum;
}

macro_rules! values {
    ($($($ty:ty),+ => |$value:ident| $datum:expr;)*) => {
        $($(impl Value for $ty {
            fn datum(self) -> Datum {
                let $value = self;
                $datum
            }
        })+)*
    };
}

values! {
    Datum => |value| value;
    bool => |value| Datum::Bool(value);
    i16, i32, u8, u32 => |value| Datum::Int(value.into());
    i64 => |value| Datum::Int(value);
    usize => |value| Datum::Int(value as i64);
    f64 => |value| Datum::float(value);
    String => |value| Datum::Text(value);
    char, &str, &String => |value| Datum::Text(value.to_string());
    RoleId => |value| Datum::Int(value.0 as i64);
}

impl<V: Value> Value for Option<V> {
    fn datum(self) -> Datum {
        self.map_or(Datum::Null, V::datum)
    }
}

impl<V: Value> Value for Vec<V> {
    fn datum(self) -> Datum {
        Datum::Array(self.into_iter().map(V::datum).collect())
    }
}
