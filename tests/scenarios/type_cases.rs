//! Every type at its limits: the T-SQL that makes a value, and the text that DuckDB must show for it, with its
//! companions after a `|` each.

pub struct Case {
    pub declared: &'static str,
    /// In a SQL Server warehouse, where that differs.
    pub stored: Option<&'static str>,
    /// The suffixes of its companion columns.
    pub companions: &'static [&'static str],
    pub can_be_key: bool,
    pub values: &'static [(&'static str, &'static str)],
    /// What PostgreSQL must show for the values, where that differs.
    pub in_postgres: &'static [&'static str],
}

const fn case(declared: &'static str, values: &'static [(&'static str, &'static str)]) -> Case {
    Case { declared, stored: None, companions: &[], can_be_key: true, values, in_postgres: &[] }
}

impl Case {
    const fn with(self, companions: &'static [&'static str]) -> Self {
        Self { companions, ..self }
    }

    const fn stored_as(self, stored: &'static str) -> Self {
        Self { stored: Some(stored), ..self }
    }

    const fn in_postgres(self, in_postgres: &'static [&'static str]) -> Self {
        Self { in_postgres, ..self }
    }

    const fn no_key(self) -> Self {
        Self { can_be_key: false, ..self }
    }
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("bit", &[("0", "false"), ("1", "true")]).in_postgres(&["f", "t"]),
    case("tinyint", &[("0", "0"), ("255", "255")]),
    case("smallint", &[("-32768", "-32768"), ("32767", "32767")]),
    case("int", &[("-2147483648", "-2147483648"), ("2147483647", "2147483647")]),
    case("bigint", &[("-9223372036854775808", "-9223372036854775808"), ("9223372036854775807", "9223372036854775807")]),
    case("decimal(38,0)", &[
        ("-99999999999999999999999999999999999999", "-99999999999999999999999999999999999999"),
        ("99999999999999999999999999999999999999", "99999999999999999999999999999999999999"),
    ]),
    case("decimal(38,38)", &[
        ("'-0.99999999999999999999999999999999999999'", "-.99999999999999999999999999999999999999"),
        ("'0.00000000000000000000000000000000000001'", ".00000000000000000000000000000000000001"),
    ]).in_postgres(&["-0.99999999999999999999999999999999999999", "0.00000000000000000000000000000000000001"]),
    case("numeric(9,9)", &[("0.999999999", ".999999999"), ("0", ".000000000")]).in_postgres(&["0.999999999", "0.000000000"]),
    case("money", &[("-922337203685477.5808", "-922337203685477.5808"), ("922337203685477.5807", "922337203685477.5807")]),
    case("smallmoney", &[("-214748.3648", "-214748.3648"), ("0.0001", "0.0001")]),
    case("real", &[("-3.4028234e38", "-3.4028235e+38"), ("1.17549435e-38", "1.1754944e-38"), ("0.1", "0.1")]),
    case("float", &[
        ("1.7976931348623157e308", "1.7976931348623157e+308"),
        ("2.2250738585072014e-308", "2.2250738585072014e-308"),
        ("0.30000000000000004e0", "0.30000000000000004"),
    ]),
    case("date", &[("'0001-01-01'", "0001-01-01"), ("'9999-12-31'", "9999-12-31"), ("'1582-10-10'", "1582-10-10")]),
    case("time(0)", &[("'00:00:00'", "00:00:00"), ("'23:59:59'", "23:59:59")]),
    case("time(7)", &[("'23:59:59.9999999'", "23:59:59.999999|900"), ("'23:59:59.9999998'", "23:59:59.999999|800")]).with(&["ns"]),
    case("smalldatetime", &[("'19000101'", "1900-01-01 00:00:00"), ("'20790606 23:59'", "2079-06-06 23:59:00")]),
    case("datetime", &[
        ("'17530101'", "1753-01-01 00:00:00"),
        ("'9999-12-31T23:59:59.997'", "9999-12-31 23:59:59.997"),
        ("'1899-12-31T12:00:00.003'", "1899-12-31 12:00:00.003"),
        ("'2024-02-29T12:00:00.007'", "2024-02-29 12:00:00.007"),
    ]),
    case("datetime2(3)", &[("'0001-01-01'", "0001-01-01 00:00:00"), ("'9999-12-31 23:59:59.999'", "9999-12-31 23:59:59.999")]),
    case("datetime2(7)", &[
        ("'0001-01-01 00:00:00.0000001'", "0001-01-01 00:00:00|100"),
        ("'9999-12-31 23:59:59.9999999'", "9999-12-31 23:59:59.999999|900"),
        ("'2023-05-01 10:00:00.3386171'", "2023-05-01 10:00:00.338617|100"),
        ("'2023-05-01 10:00:00.3386172'", "2023-05-01 10:00:00.338617|200"),
    ]).with(&["ns"]),
    case("datetimeoffset(3)", &[
        ("'2022-05-20T11:30:11.642+02:00'", "2022-05-20 09:30:11.642+00|120"),
        ("'2022-05-20T00:00:00-00:30'", "2022-05-20 00:30:00+00|-30"),
    ]).with(&["offset"]),
    case("datetimeoffset(7)", &[
        ("'0001-01-01 00:00:00 -14:00'", "0001-01-01 14:00:00+00|0|-840"),
        ("'9999-12-31 23:59:59.9999999 +14:00'", "9999-12-31 09:59:59.999999+00|900|840"),
    ]).with(&["ns", "offset"]),
    case("char(3)", &[("''", "   "), ("'é'", "é  "), ("N'€ab'", "€ab")]),
    case("varchar(8000)", &[("''", ""), ("'a '", "a "), ("'b' + CHAR(0) + CHAR(9) + CHAR(10)", "b\0\t\n")])
        .in_postgres(&["", "a ", "b\u{10F800}\t\n"]),
    case("varchar(9) COLLATE Cyrillic_General_CI_AS", &[("N'Ёжик'", "Ёжик")]),
    case("varchar(9) COLLATE Japanese_CI_AS", &[("N'日本語ｶ'", "日本語ｶ")]),
    case("varchar(9) COLLATE SQL_Latin1_General_CP437_CI_AS", &[("N'╬πé'", "╬πé")]),
    case("varchar(9) COLLATE SQL_Latin1_General_CP850_CI_AS", &[("N'Øı░'", "Øı░")]),
    case("varchar(9) COLLATE Latin1_General_100_CI_AS_SC_UTF8", &[("N'Ж😀語'", "Ж😀語")]),
    case("nchar(2)", &[("N''", "  "), ("N'😀'", "😀")]),
    case("nvarchar(3000)", &[("N''", ""), ("N'Привет, 世界 '", "Привет, 世界 "), ("N'x' + NCHAR(65279) + NCHAR(65533)", "x\u{feff}\u{fffd}")]),
    case("sysname", &[("N'dbo'", "dbo")]).stored_as("nvarchar(128)"),
    case("dbo.Phone", &[("'555'", "555")]).stored_as("varchar(12)"),
    case("varchar(max)", &[("''", ""), ("'ü'", "ü")]).no_key(),
    case("nvarchar(max)", &[("N''", ""), ("N'語'", "語")]).no_key(),
    case("text", &[("''", ""), ("'old'", "old")]).stored_as("varchar(max)").no_key(),
    case("ntext", &[("N''", ""), ("N'старый'", "старый")]).stored_as("nvarchar(max)").no_key(),
    case("xml", &[("N''", ""), (r#"N'<a b="1">ж &amp; <c/></a>'"#, r#"<a b="1">ж &amp; <c/></a>"#)]).no_key(),
    case("json", &[("N'{}'", "{}"), (r#"N'{"a":[1,"ж"]}'"#, r#"{"a":[1,"ж"]}"#)]).stored_as("nvarchar(max)").no_key(),
    case("vector(2)", &[("N'[1.0000000e+000,-2.5000000e-001]'", "[1.0000000e+000,-2.5000000e-001]")]).stored_as("nvarchar(max)").no_key(),
    case("binary(3)", &[("0x", r"\x00\x00\x00"), ("0xFF01", r"\xFF\x01\x00")]).in_postgres(&[r"\x000000", r"\xff0100"]),
    case("varbinary(8000)", &[("0x", ""), ("0x0100", r"\x01\x00")]).in_postgres(&[r"\x", r"\x0100"]),
    case("varbinary(max)", &[("0x", ""), ("0x00FF", r"\x00\xFF")]).in_postgres(&[r"\x", r"\x00ff"]).no_key(),
    case("image", &[("0x", ""), ("0x0102", r"\x01\x02")]).in_postgres(&[r"\x", r"\x0102"]).stored_as("varbinary(max)").no_key(),
    case("uniqueidentifier", &[
        ("'9c0c9eed-feac-474e-8d2b-0123456789ab'", "9c0c9eed-feac-474e-8d2b-0123456789ab"),
        ("'FFFFFFFF-0000-0000-0000-000000000001'", "ffffffff-0000-0000-0000-000000000001"),
        ("'00000000-0000-0000-0000-000000000002'", "00000000-0000-0000-0000-000000000002"),
    ]),
    case("sql_variant", &[
        ("CONVERT(bit, 1)", "1|bit"),
        ("CONVERT(int, -7)", "-7|int"),
        ("CONVERT(money, 922337203685477.5807)", "922337203685477.5807|money"),
        ("CONVERT(decimal(5,2), -0.5)", "-0.50|decimal(38,2)"),
        ("CONVERT(float, 0.30000000000000004e0)", "0.30000000000000004|float"),
        ("CONVERT(date, '0001-01-01')", "0001-01-01|date"),
        ("CONVERT(time(2), '01:02:03.45')", "01:02:03.45|time(2)"),
        ("CONVERT(datetime, '2020-01-01T00:00:00.003')", "2020-01-01T00:00:00.003|datetime"),
        ("CONVERT(datetime2(7), '2024-01-02 03:04:05.1234567')", "2024-01-02T03:04:05.1234567|datetime2(7)"),
        ("CONVERT(datetimeoffset(0), '2025-01-02 03:04:05 -05:30')", "2025-01-02T03:04:05-05:30|datetimeoffset(0)"),
        ("CONVERT(varbinary(2), 0x0102)", "0x0102|varbinary"),
        ("CONVERT(uniqueidentifier, '9c0c9eed-feac-474e-8d2b-0123456789ab')", "9c0c9eed-feac-474e-8d2b-0123456789ab|uniqueidentifier"),
        ("'plain'", "plain|varchar"),
        ("N'Ж'", "Ж|nvarchar"),
    ]).with(&["type"]),
    case("hierarchyid", &[("'/'", "/"), ("'/1/2/3/'", "/1/2/3/"), ("'/-1.5/'", "/-1.5/")]),
    case("geography", &[("geography::STGeomFromText('POINT (-122.5 47.25)', 4326)", "POINT (-122.5 47.25)|4326")]).with(&["srid"]).no_key(),
    case("geometry", &[("geometry::STGeomFromText('LINESTRING (0 0, 1 2.5)', 0)", "LINESTRING (0 0, 1 2.5)|0")]).with(&["srid"]).no_key(),
];
