"""A table's times are understood under their usual headers and units, or refused."""

import datasets
import numpy as np
import pytest
from helpers import write_clip

from hf_d2v import UserError, load_audio, load_corpus
from hf_d2v.data.columns import Columns


@pytest.fixture
def folder(tmp_path):
    write_clip(tmp_path / "clips/a.wav", 1)
    return tmp_path


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """The corpus of a table about `a.wav`, which lasts 100 s at 8 kHz. Rows are given without that first cell."""
    folder = tmp_path_factory.mktemp("times")
    write_clip(folder / "a.wav", 100, 8000)

    def corpus(header, *rows, **options):
        (folder / "table.csv").write_text("\n".join([f"file;{header}", *(f"a.wav;{row}" for row in rows)]), "utf-8")
        return load_corpus(folder / "table.csv", **options)

    return corpus


def spans(corpus):
    assert not corpus.skipped
    return [(clip.start and round(clip.start, 6), round(clip.size, 6)) for clip in corpus.items]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Begin Time (s);End Time (s)", "61.5;63.5"),
        ("start_ms;end_ms", "61500;63500"),
        ("t_min;f_min;t_max;f_max", "61.5;200;63.5;900"),
        ("clip_start_sec;clip_end_sec", "61.5;63.5"),
        ("start_offset;end_offset", "61.5;63.5"),
        ("start_ts;Finish", "61.5;63.5"),
        ("Start [ms];Duration [ms]", "61,500.0;2,000"),
        ("Start (ms);End (ms)", "61.500,0;63.500,0"),
        ("startSample;endSample", "492,000;508,000"),
        ("start_min;end_min", "1.025;1:03.5"),
        ("From;To", "61.500;63.500"),
        ("start_ms;end_ms", "61\u00a0500;63'500"),
        ("tmin;tmax", "61,5;63,500"),
        ("onset_s;offset_s", "61.5;63.5"),
        ("segment_start;length", "61.5 s;2000 ms"),
        ("start;end", "00:01:01,500;00:01:03,500"),
        ("Begin Time - hh:mm:ss.ms;End Time - ss.msec", "00:01:01.500;63.5"),
        ("Begin Time (s);End Time (s);File Offset (s)", "3661.5;3663.5;61.5"),
    ],
)
def test_usual_headers_and_units(header, row, read):
    assert spans(read(header, row)) == [(61.5, 2)]


def test_a_named_column_keeps_its_unit(read):
    assert spans(read("t0_ms;t1_ms", "500;900", columns=Columns(start="t0_ms", end="t1_ms"))) == [(0.5, 0.4)]
    assert spans(read("t_min;t_max", "1;1.5", columns=Columns(start="t_min", end="t_max"))) == [(1, 0.5)]


def test_raven_counts_channels_from_one(tmp_path):
    write_clip(tmp_path / "dawn.wav", 3, channels=2)
    (tmp_path / "dawn.txt").write_text("Channel\tBegin Time (s)\tEnd Time (s)\tBegin File\n1\t1\t2\tdawn.wav")
    assert [(clip.start, clip.channel) for clip in load_corpus(tmp_path / "dawn.txt").items] == [(1, 0)]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("start;end", ["1,234;1,240"], "may be 1.234 or 1234"),
        ("start_ms;end_ms", ["1.500;3.500"], "may be 1.500 or 1500"),
        ("start;end", ["00:01:00;00:01:00", "00:00:00;00:01:00"], "every time ends in :00"),
        ("von;bis;label", ["5;7;wren", "30;32;wren"], "--start_column"),
        ("a;b", ["5;7", "30;32"], "'a' and 'b'"),
        ("when;label", ["0:05-0:07;wren", "0:30-0:32;owl"], "--start_column"),
        ("start_frame;end_frame", ["5;7"], "is unclear"),
        ("start;text", ["5;one", "30;two"], "--end_column"),
        ("text", ["one", "two"], "other transcripts"),
    ],
)
def test_times_that_are_not_understood_refuse_the_table(header, rows, message, read):
    with pytest.raises(UserError, match=message):
        read(header, *rows)


def test_rows_may_repeat_a_recording_to_weigh_or_tag_it(read):
    assert spans(read("id;text", "1;hi", "2;hi")) == spans(read("id;label", "1;dog", "2;rain")) == [(None, 100)] * 2


def test_a_short_utterance_may_have_several_transcripts(folder):
    (folder / "data.csv").write_text("file,text\nclips/a.wav,okay\nclips/a.wav,OK")
    assert [clip.text for clip in load_corpus(folder / "data.csv").items] == ["okay", "OK"]


def test_a_row_without_times_never_gets_what_the_others_share(read):
    corpus = read("start;end", "0;40", ";", "40;60", "60;")
    assert [(clip.start, clip.size) for clip in corpus.items] == [(0, 40), (40, 20), (60, 40)]
    assert [skip.name[:6] for skip in corpus.skipped] == ["line 3"]


def test_times_beyond_a_recording_do_not_make_it_a_clip(read):
    assert not read("start;end", "5400;5570").items
    assert not read("start;end", "200;300", "300;400").items


@pytest.mark.parametrize(
    ("times", "sizes"), [([(0.25, 0.5)], [0.25]), ([(0.25, 0.5), (0.5, 1)], [0.25, 0.5]), ([(90, 92.5)], [1])]
)
def test_times_cut_embedded_audio_unless_it_is_cut_already(times, sizes, folder):
    cell = {"bytes": (folder / "clips/a.wav").read_bytes(), "path": "a.wav"}
    rows = datasets.Dataset.from_list([{"audio": cell, "start": start, "end": end} for start, end in times])
    assert [clip.size for clip in load_corpus(rows).items] == sizes


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("nemo.jsonl", '{"audio_filepath": "long.wav", "offset": 61.5, "duration": 2, "text": "hi"}'),
        ("plain.csv", "file,start,end,text\nlong.wav,6.15E+01,63.5,hi"),
        ("clock.csv", "File;Start Time;End Time;Text\nlong.wav;0:01:01,5;1:03,5;hi"),
        ("dcase.tsv", "filename\tonset\toffset\ttext\nlong.wav\t61.5\t63.5\thi"),
    ],
)
def test_rows_may_point_into_a_long_recording(name, content, tmp_path):
    whole = load_audio(write_clip(tmp_path / "long.wav", 70))
    (tmp_path / name).write_text(content)
    corpus = load_corpus(tmp_path / name, transcribed=True)
    assert np.array_equal(load_audio(corpus.input(corpus.items[0])), whole[984_000:1_016_000])


@pytest.mark.parametrize(
    ("times", "reason"), [("500,900", "beyond"), ("0.8,0.2", "not after"), ("soon,", "not a time")]
)
def test_impossible_times_name_their_row(times, reason, folder):
    (folder / "data.csv").write_text(f"file,start,end\nclips/a.wav,0,1\nclips/a.wav,{times}")
    (skip,) = load_corpus(folder / "data.csv").skipped
    assert skip.name.startswith("line 3") and reason in skip.reason


@pytest.mark.parametrize("times", ["0,1", "0.9,1.9", "500,501.02"])
def test_times_beside_a_file_that_is_cut_already_say_where_from(times, folder):
    (folder / "data.csv").write_text(f"file,start,end\nclips/a.wav,{times}")
    assert [(clip.start, clip.size) for clip in load_corpus(folder / "data.csv").items] == [(None, 1)]


@pytest.mark.parametrize("header", ["call_start;call_end", "In;Out", "t0;t1"])
def test_unknown_columns_that_mark_a_part_of_a_recording_are_refused(read, header):
    with pytest.raises(UserError, match="--start_column and --end_column"):
        read(header, "61.5;63.5")
    start, end = header.split(";")
    assert spans(read(header, "61.5;63.5", columns=Columns(start=start, end=end))) == [(61.5, 2)]


@pytest.mark.parametrize(
    ("header", "row"),
    [("start_freq;end_freq", "200;900"), ("start_date;end_date", "2021-05-01;2021-05-02"), ("from;to", "ann;bob")],
)
def test_columns_that_are_no_times_are_left_alone(read, header, row):
    assert spans(read(header, row)) == [(None, 100)]


def test_a_column_may_count_the_channels(tmp_path):
    write_clip(tmp_path / "mono.wav")
    write_clip(tmp_path / "stereo.wav", channels=2)
    (tmp_path / "table.csv").write_text("file,channel\nmono.wav,1\nstereo.wav,2")
    assert [clip.channel for clip in load_corpus(tmp_path / "table.csv").items] == [None, None]
