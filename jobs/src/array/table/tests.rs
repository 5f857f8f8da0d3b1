use idlegrid_common::decode_text;
use serde_json::{Value, json};

use super::*;

fn try_read(file: &str, keys: &Value, scalar: Scalar) -> Result<(Vec<u8>, Table)> {
    let mut keys = keys.clone();
    keys["file"] = "a.csv".into();
    let input: InputSpec = serde_json::from_value(keys).unwrap();
    let mut numbers = Vec::new();
    let table = read(&decode_text(file.as_bytes()), scalar, &Options::of(&input), &mut numbers)?;
    Ok((numbers, table))
}

#[track_caller]
fn assert_reads(file: &str, keys: Value, columns: u64, expected: &[f64]) -> Table {
    let (numbers, table) =
        try_read(file, &keys, Scalar::F64).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    let numbers: Vec<f64> = bytemuck::pod_collect_to_vec(&numbers);
    assert_eq!(format!("{numbers:?}"), format!("{expected:?}"), "{file:?}");
    assert_eq!(table.shape, [expected.len() as u64 / columns, columns], "{file:?}");
    table
}

#[test]
fn a_table_gives_the_same_numbers_however_it_is_saved() {
    for file in [
        "1.5,-2\n3e3,4",
        "\u{feff}\"mass; kg\",\"x, m\"\r\n1.5, -2\r\n\r\n\"3000\",+4\r\n,\r\n",
        "a;b\r1,5;-2\r3000;4\r",
        "1.5\t-2\n3000\t4\n\t\n",
        "# a b\n1.5e+00  -2.0e+00\n# more\n3.0e+03 4.0e+00\n",
        "   1.5   -2\n  3000    4  \n",
        "a|b\n1.5|−2\n3000|4",
        "sep=;\r\nmass;speed\r\n1,5;-2\r\n3000;4\r\n",
        "mass,speed\n1.5,-2\n   \n3000,4\n",
        "mass,speed,\n1.5,-2,\n3000,4,\n",
        "mass,speed\n1.5,-2,\n3000,4,\n",
        "mass,speed\r\r\n1.5,-2\r\r\n3000,4\r\r\n",
        ",mass,speed\n0,1.5,-2.0\n1,3000.0,4.0\n",
        ",0,1\n0,1.5,-2.0\n1,3000.0,4.0\n",
        "\"\",\"mass\",\"speed\"\n\"1\",1.5,-2\n\"2\",3000,4\n",
        "\"mass\" \"speed\"\n\"1\" 1.5 -2\n\"2\" 3000 4\n",
        "Trial of 3 May\nmass,speed\n1.5,-2\n3000,4\n",
        "2026 results, as measured,\n,\nmass,speed\n1.5,-2\n3000,4\n",
        "Results;\n;\nmass;speed\n1,5;-2\n3.000,0;4\n",
        "Results\n\n1.5,-2\n3000,4\n",
        "\"mass\n(kg)\",speed\n1.5,-2\n\"3,000\",4\n",
        "a;b\n1,5;-2\n3\u{a0}000;4\n",
        "a;b\n1.5;-2\n3'000;4\n",
    ] {
        assert_reads(file, json!({}), 2, &[1.5, -2.0, 3000.0, 4.0]);
    }
    for file in [
        "1.5\n2\n3.25",
        "Masse\r\n1,5\r\n2\r\n3,25\r\n",
        "Title\n\nmass in kg\n1.5\n2\n3.25\n\n",
        "m\n\"1,5\"\n2\n\"3,25\"",
    ] {
        assert_reads(file, json!({}), 1, &[1.5, 2.0, 3.25]);
    }
}

#[test]
fn ordinary_rows_of_whole_numbers_are_not_taken_for_a_heading() {
    assert_reads("0,1,2\n3,4,5", json!({}), 3, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    assert_reads("0,1\n1,0", json!({}), 2, &[0.0, 1.0, 1.0, 0.0]);
    assert_reads("1,5\n2,5", json!({}), 2, &[1.0, 5.0, 2.0, 5.0]);
    assert_reads("0\n0.5\n1", json!({}), 1, &[0.0, 0.5, 1.0]);
    assert_reads("TRUE,False", json!({}), 2, &[1.0, 0.0]);
}

#[test]
fn a_missing_float_is_nan_and_keeps_its_row() {
    let nan = f64::NAN;
    let file = "\"mass\",\"speed\"\n1.5,10\nNA,20\n3.5,Inf\n#N/A,\n";
    let table =
        assert_reads(file, json!({}), 2, &[1.5, 10.0, nan, 20.0, 3.5, f64::INFINITY, nan, nan]);
    assert_eq!(table.remarks, ["missing values, read as NaN: 3"]);
    assert_reads("level\n1\n\"\"\n3\n", json!({}), 1, &[1.0, nan, 3.0]);
    assert_reads("NA\n2\n3", json!({}), 1, &[nan, 2.0, 3.0]);
}

#[test]
fn columns_are_chosen_by_name_or_number_and_other_text_does_no_harm() {
    let file = "name,mass,note,speed\n\"Smith; J.\",1.5,\"a, b\",10\nvon Arx,2.5,,20\n";
    for columns in [json!(["speed", "Mass"]), json!([4, "mass"])] {
        let table = assert_reads(file, json!({"columns": columns}), 2, &[10.0, 1.5, 20.0, 2.5]);
        assert_eq!(table.names, ["speed", "mass"]);
    }
    assert_reads("Ann,1\nBob,2\n", json!({"columns": [2]}), 1, &[1.0, 2.0]);
    assert_reads("# t,x\n1,2\n3,4\n", json!({"columns": ["x"]}), 1, &[2.0, 4.0]);
    assert_reads("land,2019,2020\nPeru,5,6\n", json!({"columns": ["2020"]}), 1, &[6.0]);
}

#[test]
fn a_doubt_is_named_with_the_key_that_settles_it() {
    for (file, cause, keys, columns, expected) in [
        ("0,1\n1.5,10.0\n", "`header = true`", json!({"header": true}), 2, &[1.5, 10.0][..]),
        (
            "0,1\n1.5,10.0\n",
            "`header = false`",
            json!({"header": false}),
            2,
            &[0.0, 1.0, 1.5, 10.0],
        ),
        ("0,1,2\n7,5,3\n", "`header", json!({"header": true}), 3, &[7.0, 5.0, 3.0]),
        ("t,400\n1,2\n", "`header", json!({"header": true}), 2, &[1.0, 2.0]),
        ("1,000\t5\n", "thousands", json!({"decimal": "."}), 2, &[1000.0, 5.0]),
        ("a,b\n\"1,250\",5\n", "`decimal", json!({"decimal": ","}), 2, &[1.25, 5.0]),
        ("a;b\n1.250;5\n", "`decimal", json!({"decimal": ","}), 2, &[1250.0, 5.0]),
        (",x\n0.5,7\n", "`columns`", json!({"columns": [1, 2]}), 2, &[0.5, 7.0]),
    ] {
        let message = try_read(file, &json!({}), Scalar::F64).err().expect(file).to_string();
        assert!(message.contains(cause), "{file:?}: {message}");
        assert_reads(file, keys, columns, expected);
    }
}

#[test]
fn a_bad_cell_is_named_and_never_guessed_at() {
    for (file, expected) in [
        ("1,2\n3\n4,5", "line 2 has 1 cells"),
        ("3\n1,2\n4,5", "line 1 has 1 cells"),
        ("1,2\n3,x", "line 2, column 2: \"x\""),
        ("a,b\n1,\n3,4", "line 2, column 2: \"\""),
        ("1,2.5", "not a number of the type u8"),
        ("a,b\n1,2\n#DIV/0!,4\n5,6", "line 3, column 1"),
        ("# note\n1,2\n,\n5,6", "line 3, column 1"),
        ("level\r\n1\r\n\r\n3\r\n4\r\n", "line 3 is empty"),
        ("level\nlost\n3\n", "line 2, column 1"),
        ("1f,2f\n3,4", "line 1, column 1"),
        ("a,b\n1,2,3\n4,5,6", "its heading in line 1 has 2 cells"),
        ("a;b\n1,5;2.5\n", "another decimal mark"),
        ("256", "not a number of the type u8"),
        ("a,b\n", "no numbers"),
    ] {
        let message = try_read(file, &json!({}), Scalar::U8).err().expect(file).to_string();
        assert!(message.contains(expected), "{file:?}: {message}");
    }
    let read = |file, scalar| try_read(file, &json!({}), scalar).map(|(numbers, _)| numbers);
    assert!(read("1e50", Scalar::F32).is_err() && read("-inf", Scalar::F32).is_ok());
    assert!(read("1,2\n,\n5,6", Scalar::F32).is_err());
    let exact = read("9007199254740993,2.0e+00", Scalar::I64).unwrap();
    assert_eq!(exact, bytemuck::cast_slice::<i64, u8>(&[9_007_199_254_740_993, 2]));
}
