import cramjam

from streams.simulator.network import Network


def test_frames_can_have_the_proportions_of_real_ones(clock):
    net = Network(clock=clock, real_proportions=True)
    net.populate(300, 3000)
    for _ in range(300):
        net.random_write()
    frames = [frame for _, frame in net.relay.log.frames]
    size = sum(map(len, frames))
    assert 5200 < size / len(frames) < 5600
    assert 0.63 < len(cramjam.lz4.compress(b"".join(frames))) / size < 0.70
