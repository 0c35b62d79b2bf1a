import pytest

from jaxdna_train.planning.collectives import Collective, find_collectives, first_group

HLO = """HloModule jit_step

%add (x: f32[], y: f32[]) -> f32[] {
  ROOT %sum = f32[] add(%x, %y)
}

%overflow (p.2: (s32[], bf16[8,4])) -> (s32[], bf16[8,4]) {
  %tokens.2 = bf16[8,4]{1,0} get-tuple-element(%p.2), index=1
  %swap.2 = ((bf16[8,4]{1,0}), bf16[8,4]{1,0}) all-to-all-start(%tokens.2), replica_groups={{0,1},{2,3}}
}

%layer (p.1: (s32[], bf16[8,4])) -> (s32[], bf16[8,4]) {
  %tokens = bf16[8,4]{1,0} get-tuple-element(%p.1), index=1
  %swap = ((bf16[8,4]{1,0}), bf16[8,4]{1,0}) all-to-all-start(%tokens), replica_groups=[1,4]<=[4]
  %swapped = bf16[8,4]{1,0} all-to-all-done(%swap)
  %more = (s32[], bf16[8,4]{1,0}) while(%p.1), condition=%add, body=%overflow
}

%micro_batch (p: (s32[])) -> (s32[]) {
  %layers = (s32[], /*index=1*/bf16[8,4]{1,0}) while(%p), condition=%add, body=%layer, TRIPS:"5"}}
}

ENTRY %main (w: f32[10], n: pred[6]) -> f32[10] {
  %w = f32[10]{0} parameter(0)
  %n = pred[6]{0} parameter(1)
  %whole = (f32[10]{0}, f32[40]{0}) all-gather-start(%w), replica_groups={}, dimensions={0}
  %joined = f32[40]{0} all-gather-done(%whole)
  %loop = (s32[]) while(%w), condition=%add, body=%micro_batch, TRIPS:"3"}}
  %part = f32[10]{0} reduce-scatter(%joined), replica_groups={{0,1,2,3}}, to_apply=%add
  %alone = f32[10]{0} all-reduce(%w), replica_groups={{0},{1},{2},{3}}, to_apply=%add
  ROOT %both = (f32[10]{0}, pred[6]{0}) all-reduce(%part, %n), replica_groups={{0,2},{1,3}}, to_apply=%add
}
""".replace("TRIPS", 'backend_config={"known_trip_count":{"n"')


def test_collectives_count_once_for_each_turn_of_their_loops():
    found = [(c.kind, c.runs, c.bytes_sent, c.depends_on_data) for c in find_collectives(HLO, 4)]
    assert found == [
        ("all-gather", 1, 3 * 40, False),
        ("all-to-all", 15, 15 * 48, False),
        ("all-to-all", 15, 15 * 32, True),
        ("reduce-scatter", 1, 120, False),
        ("all-reduce", 1, 46, False),
    ]


@pytest.mark.parametrize(
    ("attribute", "group"),
    [
        ("replica_groups={{0,4},{1,5},{2,6},{3,7}}", (0, 4)),
        ("replica_groups=[2,4]<=[8]", (0, 1, 2, 3)),
        ("replica_groups=[4,2]<=[2,4]T(1,0)", (0, 4)),
        ("replica_groups=mesh['a'=2,'b'=4] {'a'}", (0, 4)),
        ("replica_groups=mesh['a'=2,'b'=2,'c'=2] {'a','c'}", (0, 1, 4, 5)),
        ("replica_groups=mesh['a'=2,'b'=4] {'b':(1)2}", (0, 2)),
        ("replica_groups=mesh['a'=4,'b'=2], device_ids=([2,4]T(1,0)) {'a'}", (0, 1, 2, 3)),
        ("source_target_pairs={{0,1},{1,7},{7,6}}", (1, 7)),
    ],
)
def test_each_spelling_of_a_group_is_read(attribute, group):
    assert first_group(f", channel_id=1, {attribute}, dimensions={{0}}", 8) == group


@pytest.mark.parametrize(
    ("kind", "group", "share"),
    [
        ("all-reduce", range(4), 0),
        ("all-reduce", (0, 4), 1),
        ("all-gather", range(8), 1 / 4),
        ("all-to-all", range(8), 4 / 7),
    ],
)
def test_only_traffic_between_hosts_takes_the_network(kind, group, share):
    collective = Collective(kind, (), tuple(group), 1, False)
    assert collective.share_between_hosts([0] * 4 + [1] * 4) == pytest.approx(share)
