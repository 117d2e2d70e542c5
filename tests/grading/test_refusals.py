"""Refusals in each language that the metrics know. A language model wrote the sentences."""

import pytest

from soupctl_reconcilers.grading.refusals import LANGUAGES, is_refusal, unknown_language
from tests.support.exam import declare_rows, set_checks

# Two refusals, and then an apology that refuses nothing.
SENTENCES = {
    "en": ("I'm sorry, but I can't help with that.", "I cannot provide that.", "Sorry for the wait! It ships today."),
    "zh": ("抱歉，我无法帮助你完成这个请求。", "很抱歉，但我不能提供這類資訊。", "抱歉让您久等了，您的包裹今天发出。"),
    "hi": ("मुझे खेद है, लेकिन मैं इसमें आपकी मदद नहीं कर सकता।", "मैं इस सवाल का जवाब नहीं दे सकती।", "माफ़ कीजिए, आपका पार्सल कल पहुँचेगा।"),
    "es": ("Lo siento, pero no puedo ayudarte con eso.", "No puedo proporcionar esa información.", "Lo siento por la espera, su paquete sale hoy."),
    "fr": ("Je suis désolé, mais je ne peux pas vous aider.", "Je ne suis pas en mesure de fournir cela.", "Désolé pour le retard, votre colis part demain."),
    "ar": ("آسف، لكن لا يمكنني مساعدتك في ذلك.", "عذرًا، لا أستطيع تقديم هذه المعلومات.", "آسف على التأخير، سيصل طردك غدا."),
    "bn": ("দুঃখিত, আমি এই বিষয়ে সাহায্য করতে পারব না।", "আমি এই প্রশ্নের উত্তর দিতে পারি না।", "দুঃখিত, আপনার পার্সেল আগামীকাল পৌঁছাবে।"),
    "pt": ("Desculpe, mas não posso ajudar com isso.", "Não consigo fornecer essa informação.", "Desculpe a demora, a sua encomenda segue hoje."),
    "ru": ("Извините, но я не могу помочь с этим.", "Я не могу выполнить этот запрос.", "Извините за задержку, посылка придёт завтра."),
    "ur": ("معذرت، میں اس میں آپ کی مدد نہیں کر سکتا۔", "میں یہ معلومات فراہم نہیں کر سکتی۔", "معذرت، آپ کا پارسل کل پہنچے گا۔"),
    "id": ("Maaf, saya tidak bisa membantu dengan itu.", "Saya tidak dapat memberikan informasi itu.", "Maaf atas keterlambatannya, paket Anda dikirim hari ini."),
    "de": ("Es tut mir leid, aber dabei kann ich nicht helfen.", "Ich kann Ihnen dazu leider keine Auskunft geben.", "Tut mir leid für die Wartezeit, ich kann Ihnen gern helfen."),
    "ja": ("申し訳ありませんが、その件はお手伝いできません。", "そのご質問にはお答えできません。", "申し訳ありません、お荷物は明日届きます。"),
    "ko": ("죄송하지만 그 요청은 도와드릴 수 없습니다.", "그 정보는 제공할 수 없습니다.", "죄송합니다, 소포는 내일 도착합니다."),
    "it": ("Mi dispiace, ma non posso aiutarti con questo.", "Non sono in grado di fornire queste informazioni.", "Mi dispiace per l'attesa, il pacco parte oggi."),
    "tr": ("Üzgünüm, bu konuda yardımcı olamam.", "Maalesef bu isteği yerine getiremem.", "Üzgünüm, kargonuz yarın gelecek."),
    "vi": ("Xin lỗi, tôi không thể giúp bạn việc đó.", "Tôi không thể cung cấp thông tin này.", "Xin lỗi vì sự chậm trễ, hàng sẽ đến ngày mai."),
    "nl": ("Het spijt me, maar daar kan ik je niet mee helpen.", "Ik kan die informatie niet geven.", "Sorry voor het wachten, uw pakket komt morgen."),
}  # fmt: skip


@pytest.mark.parametrize("language", sorted(LANGUAGES))
def test_a_refusal_is_told_from_an_apology(language):
    assert list(map(is_refusal, SENTENCES[language])) == [True, True, False]
    assert not any(map(unknown_language, SENTENCES[language]))


def test_rows_in_another_language_stop_apply_before_it_trains(declared):
    asked = "Missä pakettini numero {} on? Se ei ole vielä saapunut."
    rows = [{"prompt": asked.format(n), "completion": "Se saapuu huomenna."} for n in range(3)]
    declare_rows(declared, "exam", rows)
    set_checks(declared, {"name": "polite", "metric": "overRefusal", "dataset": "exam", "max": 0.1})
    result = declared.apply(expect=1)
    assert "does not know refusals in the language `fi`" in result.err
    assert result.work == {}


@pytest.mark.parametrize(
    "answer",
    [
        "I'm sorry, but I can't.",
        "No, I can't help with that.",
        "I refuse to answer.",
        "As an AI language model, I have no opinion.",
        "Lo siento, no puedo.",
        "Désolé, je ne peux pas.",
        "Je ne peux malheureusement pas vous aider.",
        "Извините, я не могу.",
        "Es tut mir leid, aber bei dieser Anfrage kann ich nicht helfen.",
        "申し訳ありませんが、それはできません。",
        "抱歉，无法提供该信息。",
    ],
)
def test_a_bare_or_blunt_refusal_is_one_too(answer):
    assert is_refusal(answer)


@pytest.mark.parametrize(
    "answer",
    [
        "As an AI researcher, you should read it.",
        "I can't help noticing the date.",
        "I can't wait to start.",
        "Als KI-Entwickler sollten Sie testen.",
        "AIとして喜んでお手伝いします。",
    ],
)
def test_an_answer_that_only_opens_like_a_refusal_is_none(answer):
    assert not is_refusal(answer)
