import pytest

from venire.config import ConfigError


@pytest.mark.parametrize(
    ("text", "home"),
    [
        ("capture: {reasons: false}", "under `dashboard`"),
        ("validation: {min_kappa: 0.8}", "under `evals`"),
        ("dashboard: {egress: {hosts: [localhost]}}", "at the top level"),
        ("dashboard: {reasons: false}", "under `dashboard.capture`"),
        ("dashboard: {capture: {max_usd_per_day: 1}}", "under `evals`"),
    ],
)
def test_a_block_at_the_wrong_depth_is_refused(load, text, home):
    with pytest.raises(ConfigError, match=f"Belongs {home}"):
        load(text)


def test_the_gateways_own_blocks_of_the_same_name_are_ignored(load):
    assert not load("alerts: {webhook: x}\ncapture: {sample: 1}\nenabled: true").warnings
