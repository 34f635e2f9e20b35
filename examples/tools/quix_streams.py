"""Keep a sampler and its model as state in Quix Streams, one for each message key.

    python quix_streams.py localhost:9092

It scores each payment of the topic `payments` into `scores`, and then learns from it. Quix Streams
commits the state with the offsets, so after a restart each model goes on where it was. Every
message needs a key, such as the shop.
"""

import pickle
import sys

from quixstreams import Application, State
from river import linear_model, preprocessing

from streamsample import Calibrated, RandomUnderSampler


def new_model():
    logistic = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    return Calibrated(RandomUnderSampler(logistic, {0: 0.5, 1: 0.5}, seed=1))


def score_and_learn(payment, state: State):
    """A payment is such as {"id": 7, "features": {"amount": 12.5}, "is_fraud": 0}."""
    stored = state.get_bytes("model")
    model = pickle.loads(stored) if stored else new_model()
    try:
        risk = model.predict_proba_one(payment["features"]).get(1, 0.0)
        score = {"id": payment["id"], "risk": risk}
        model.learn_one(payment["features"], payment["is_fraud"])
    except Exception as error:  # or a bad payment would end the run again after each restart
        return {"payment": payment, "error": repr(error)}  # the stored model is untouched
    state.set_bytes("model", pickle.dumps(model))  # any event may be the last before a commit
    return score


def application(broker):
    app = Application(
        broker,
        consumer_group="fraud",
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",  # or a crash could have events learned twice
    )
    payments = app.dataframe(app.topic("payments"))
    payments.apply(score_and_learn, stateful=True).to_topic(app.topic("scores"))
    return app


if __name__ == "__main__":
    application(broker=sys.argv[1]).run()
