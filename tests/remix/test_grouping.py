import numpy as np
import pytest

from isscodec.errors import UsageError
from isscodec.remix.grouping import assign_tracks, classify_stems, resolve_groups, sum_groups

NAMES = ["kick", "snare", "bass", "guitar", "piano", "lead", "choir"]
VOICES = ["lead", "choir"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Bass Drum", "Drums"),
        ("03_HiHat", "Drums"),
        ("Percussion", "Drums"),
        ("ドラム", "Drums"),
        ("BassDI", "Bass"),
        ("Double Bass", "Bass"),
        ("808", "Bass"),
        ("Bassoon", "Other"),
        ("Bass Clarinet", "Other"),
        ("no_drums", "Other"),
    ],
)
def test_classify_stems_name_selects_track(name, expected):
    assert classify_stems([name, "piano"], [])[name] == expected


def test_classify_stems_common_title_is_ignored():
    names = [f"Drum and Bass Song - {name}" for name in ("Drums", "Bass", "Keys")]
    assert list(classify_stems(names, []).values()) == ["Drums", "Bass", "Other"]


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({}, "Drums=kick,snare Bass=bass Other=guitar,piano,residual Vocals=lead,choir"),
        (
            {"vocals": ["lead"]},
            "Drums=kick,snare Bass=bass Other=guitar,piano,choir,residual vocals=lead",
        ),
        (
            {"Strings": ["bass", "guitar"]},
            "Drums=kick,snare Strings=bass,guitar Other=piano,residual Vocals=lead,choir",
        ),
        (
            {"Keys": ["piano"]},
            "Drums=kick,snare Keys=piano Other=bass,guitar,residual Vocals=lead,choir",
        ),
    ],
)
def test_assign_tracks_groups_override_names(groups, expected):
    tracks = assign_tracks(resolve_groups(groups, NAMES), NAMES, VOICES, ["residual"])
    assert " ".join(f"{name}={','.join(items)}" for name, items in tracks.items()) == expected


def test_assign_tracks_random_groups_hold_each_stem_once():
    generator = np.random.default_rng(0)
    for _ in range(200):
        group_names = generator.choice(["A", "B", "Other", "drums", "Bass"], 3, replace=False)
        groups = {}
        for name in generator.choice(NAMES, generator.integers(8), replace=False):
            groups.setdefault(str(generator.choice(group_names)), []).append(str(name))
        tracks = assign_tracks(resolve_groups(groups, NAMES), NAMES, VOICES, ["residual"])
        assert len(tracks) == 4
        assert sorted(sum(tracks.values(), ())) == sorted([*NAMES, "residual"])
        assert all(set(groups[name]) <= set(tracks[name]) for name in groups)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": ["kick"], "b": ["KICK"]}, "in both"),
        ({"a": ["kick"], "A": ["bass"]}, "would share"),
        ({name: [name] for name in NAMES[:5]}, "has 5"),
        ({name: [name] for name in NAMES[:4]}, "omits 'piano'"),
    ],
)
def test_assign_tracks_invalid_groups_raise(groups, message):
    with pytest.raises(UsageError, match=message):
        assign_tracks(resolve_groups(groups, NAMES), NAMES, VOICES, [])


def test_sum_groups_mono_stem_feeds_both_channels():
    block = {"a": np.float32([[1]]), "b": np.float32([[2], [3]])}
    (sums,) = sum_groups([block], {"both": ("a", "b"), "none": ()}, {"both": 2, "none": 2})
    assert sums["both"].tolist() == [[3], [4]] and sums["none"].tolist() == [[0], [0]]
