"""Files from Hugging Face."""

from pathlib import Path

from lookalike.errors import LookalikeError

ANSWER_SECONDS = 12


def hub_file(repository: str, name: str, revision: str | None = None) -> Path:
    """The copy on this machine, or else a download, which the hub's client resumes if it stalls."""
    import huggingface_hub as hub

    try:
        if isinstance(path := hub.try_to_load_from_cache(repository, name, revision=revision), str):
            return Path(path)
        # By itself, the client waits minutes for a hub that doesn't answer.
        url = hub.hf_hub_url(repository, name, revision=revision)
        hub.get_hf_file_metadata(url, timeout=ANSWER_SECONDS)
        return Path(hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the hub's, its HTTP client's or the disk's
        raise LookalikeError(
            f"Can't download {repository} from Hugging Face ({type(error).__name__}): check its "
            "name and the connection, or train without it, with --features pixels,hog."
        ) from error
