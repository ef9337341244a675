import pytest

from tests.agreement import FLOORS, assert_same_results
from tests.gpu.support import LIBRARIES, moved, needs_gpu
from tests.variants import make, normal, random_state

pytestmark = needs_gpu


@pytest.mark.parametrize("library", LIBRARIES)
def test_calls_and_steps_start_from_the_default_state(library):
    on_cpu, x = make("lstm", num_layers=2), normal(6, 3, 5)
    on_cpu.default_state = random_state(on_cpu)
    net = on_cpu.to("cuda")
    for _ in range(3):  # a repeated call takes a quicker path
        assert_same_results(net(moved(x, library)), on_cpu(x), 2 * FLOORS["float32"])
    for _ in range(3):
        assert_same_results(net.step(moved(x[0], library)), on_cpu.step(x[0]), 2 * FLOORS["float32"])
