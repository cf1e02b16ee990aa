"""The vendors' own SDKs submit, list and collect batches."""

import json

import pytest

from venire.mock import Failure, MockProvider

TEXTS = {f"id-{n}": f"東京 {n}" for n in range(20)} | {"bad": "broken", "late": "too late"}


def chat(text):
    return [{"role": "user", "content": text}]


def lines_file(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


def read_lines(content):
    for line in map(json.loads, content.splitlines()):
        ok = line["response"] and line["response"]["status_code"] == 200
        body = line["response"]["body"] if ok else None
        yield line["custom_id"], body and body["choices"][0]["message"]["content"]


class AnthropicSDK:
    def __init__(self, url):
        from anthropic import Anthropic

        client = Anthropic(base_url=url, api_key="k", _strict_response_validation=True)
        self.api = client.messages.batches

    def submit(self):
        requests = [
            {"custom_id": id, "params": {"model": "m", "max_tokens": 50, "messages": chat(text)}}
            for id, text in TEXTS.items()
        ]
        return self.api.create(requests=requests).id

    def listed(self):
        return [job.id for job in self.api.list(limit=2)]

    def is_open(self, job):
        return self.api.retrieve(job).processing_status == "in_progress"

    def results(self, job):
        for line in self.api.results(job):
            ok = line.result.type == "succeeded"
            yield line.custom_id, line.result.message.content[0].text if ok else None


class OpenAISDK:
    def __init__(self, url):
        from openai import OpenAI

        self.api = OpenAI(base_url=f"{url}/v1", api_key="k", _strict_response_validation=True)

    def submit(self):
        route = {"method": "POST", "url": "/v1/chat/completions"}
        content = lines_file(
            {"custom_id": id, "body": {"model": "m", "messages": chat(text)}, **route}
            for id, text in TEXTS.items()
        )
        file = self.api.files.create(file=("in.jsonl", content), purpose="batch")
        assert file.bytes == len(content)
        return self.api.batches.create(
            input_file_id=file.id, endpoint=route["url"], completion_window="24h"
        ).id

    def listed(self):
        return [job.id for job in self.api.batches.list(limit=2)]

    def is_open(self, job):
        return self.api.batches.retrieve(job).status == "in_progress"

    def results(self, job):
        batch = self.api.batches.retrieve(job)
        for file in (batch.output_file_id, batch.error_file_id):
            yield from read_lines(self.api.files.content(file).content)
            assert self.api.files.delete(file).deleted


class GeminiSDK:
    def __init__(self, url):
        from google.genai import Client

        self.client = Client(api_key="k", http_options={"base_url": url})

    def submit(self):
        requests = [{"contents": text, "metadata": {"key": id}} for id, text in TEXTS.items()]
        return self.client.batches.create(model="m", src=requests).name

    def listed(self):
        return [job.name for job in self.client.batches.list(config={"page_size": 2})]

    def is_open(self, job):
        return not self.client.batches.get(name=job).done

    def results(self, job):
        for line in self.client.batches.get(name=job).dest.inlined_responses:
            yield line.metadata["key"], None if line.error else line.response.text


class MistralSDK:
    def __init__(self, url):
        from mistralai.client import Mistral

        self.api = Mistral(server_url=url, api_key="k")

    def submit(self):
        content = lines_file(
            {"custom_id": id, "body": {"messages": chat(text)}} for id, text in TEXTS.items()
        )
        upload = {"file_name": "in.jsonl", "content": content}
        file = self.api.files.upload(file=upload, purpose="batch")
        return self.api.batch.jobs.create(
            input_files=[file.id], model="m", endpoint="/v1/chat/completions"
        ).id

    def listed(self):
        pages = (self.api.batch.jobs.list(page=page, page_size=2) for page in range(3))
        return [job.id for page in pages for job in page.data]

    def is_open(self, job):
        return self.api.batch.jobs.get(job_id=job).status == "RUNNING"

    def results(self, job):
        batch = self.api.batch.jobs.get(job_id=job)
        for file in (batch.output_file, batch.error_file):
            yield from read_lines(self.api.files.download(file_id=file).read())


SDKS = {"anthropic": AnthropicSDK, "openai": OpenAISDK, "gemini": GeminiSDK, "mistral": MistralSDK}


@pytest.mark.parametrize("vendor", SDKS)
def test_a_batch_comes_back_shuffled_at_half_price(vendor):
    provider = MockProvider(lambda request: f"on {request.text}")
    provider.script(Failure(500), containing="broken")
    provider.script(Failure("expired"), containing="too late")
    provider.batches.seconds = None
    with provider.serve() as url:
        sdk = SDKS[vendor](f"{url}/{vendor}")
        job = sdk.submit()
        assert sdk.is_open(job)
        assert provider.bill.usd == 0
        provider.batches.finish()
        assert not sdk.is_open(job)
        results = dict(sdk.results(job))
    answered = {id: text for id, text in results.items() if text}
    expected = {id: f"on {text}" for id, text in TEXTS.items() if id.startswith("id-")}
    assert answered == expected
    assert list(answered) != list(expected)
    assert results["bad"] is None
    tokens = provider.bill.tokens
    assert provider.bill.calls == 20
    assert provider.bill.usd * 2_000_000 == tokens["input"] + 5 * tokens["output"]


@pytest.mark.parametrize("vendor", SDKS)
def test_jobs_are_listed_newest_first_across_pages(vendor):
    with MockProvider().serve() as url:
        sdk = SDKS[vendor](f"{url}/{vendor}")
        assert sdk.listed() == []
        jobs = [sdk.submit() for _ in range(3)]
        assert sdk.listed() == jobs[::-1]


@pytest.mark.parametrize("vendor", ["anthropic", "gemini"])
def test_a_deleted_job_is_no_longer_listed(vendor):
    with MockProvider().serve() as url:
        sdk = SDKS[vendor](f"{url}/{vendor}")
        kept, deleted = sdk.submit(), sdk.submit()
        if vendor == "anthropic":
            sdk.api.delete(deleted)
        else:
            sdk.client.batches.delete(name=deleted)
        assert sdk.listed() == [kept]


@pytest.mark.parametrize("vendor", ["openai", "mistral"])
def test_uploads_are_listed_by_name_until_they_are_deleted(vendor):
    with MockProvider().serve() as url:
        sdk = SDKS[vendor](f"{url}/{vendor}")
        sdk.submit()
        [file] = sdk.api.files.list(purpose="batch").data
        assert file.filename == "in.jsonl"
        sdk.api.files.delete(file_id=file.id)
        assert sdk.api.files.list(purpose="batch").data == []
