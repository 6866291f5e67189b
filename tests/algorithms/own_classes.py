"""Names a user's class, and measures what one plain gradient step with it changes."""

from tests.support.rig import Rig

SGD = {"optimizer": "sgd", "learning_rate": 0.1, "max_gradient_norm": 0}


def own(name):
    return f"tests.support.components:{name}"


def change_of(prefix=("actor", "critic"), **flags):
    rig = Rig(**SGD | flags)
    before = rig.weights(prefix)
    rig.learn()
    return rig.weights(prefix) - before
