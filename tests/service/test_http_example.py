from concurrent.futures import ThreadPoolExecutor

from examples.fastapi_service import serving


def test_predict_label_stats_and_a_restart_over_a_socket(checkpoint):
    with serving(checkpoint) as client, ThreadPoolExecutor(4) as pool:
        assert client.base_url.host == "127.0.0.1"
        answers = pool.map(lambda i: client.post(f"/predict/{i}", json={"a": i % 2}), range(40))
        assert [answer.json()["id"] for answer in answers] == [str(i) for i in range(40)]
        for i in range(30):
            assert client.post(f"/label/{i}", json={"y": str(i % 2)}).status_code == 204
        json = {"content-type": "application/json"}
        bad = [
            client.post("/predict/x", json={"a": "text"}),
            client.post("/predict/x", content=b'{"a": NaN}', headers=json),
            client.post("/label/30", json={"y": 2}),
        ]
        assert [answer.status_code for answer in bad] == [422] * 3
        assert "has been numeric" in bad[0].json()["detail"]
        before = client.post("/predict/probe", json={"a": 1}).json()
        assert (before["decision"], before["probabilities"].keys()) == (1, {"0", "1"})

    with serving(checkpoint) as client:
        assert client.post("/predict/probe", json={"a": 1}).json() == before
        for i in range(25, 40):
            client.post(f"/label/{i}", json={"y": i % 2})
        stats = client.get("/stats").json()
    assert [stats[name] for name in ("learned", "rejected", "waiting", "repeated")] == [40, 3, 1, 6]
